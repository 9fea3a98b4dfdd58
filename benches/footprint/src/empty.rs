//! What the other two programs do, with no JIT.

fn main() {
    println!("{}", std::hint::black_box(12_i32).pow(2));
}
