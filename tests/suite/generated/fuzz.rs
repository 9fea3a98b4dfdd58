//! The fuzz targets, on random bytes. Each must get far enough to be worth a long run.

use springtail_oracle::fuzz::{self, Reach};
use springtail_testkit::random::Random;

use super::seeds;

#[track_caller]
fn assert_reaches(target: fn(&[u8]) -> Reach, length: usize, count: u64, wanted: &[Reach]) {
    let run = |seed| {
        let mut random = Random(seed);
        target(&(0..length).map(|_| random.bits() as u8).collect::<Vec<_>>())
    };
    let reached: Vec<_> = seeds(count).map(run).collect();
    assert!(wanted.iter().all(|reach| reached.contains(reach)), "{reached:?}");
}

#[test]
fn mutated_programs_are_refused_or_compile_correctly() {
    assert_reaches(fuzz::verifier, 10, 30, &[Reach::Refused, Reach::Compiled, Reach::Compared]);
}

#[test]
fn any_calls_of_the_builder_are_refused_or_compile_correctly() {
    assert_reaches(fuzz::builder, 120, 120, &[Reach::Refused, Reach::Compiled, Reach::Compared]);
}

#[test]
fn changed_plans_agree_with_the_interpreter() {
    assert_reaches(fuzz::compiled, 60, 4, &[Reach::Compared]);
}

#[test]
fn only_functions_with_one_meaning_are_run() {
    let reach = |body: &str| {
        let source =
            format!("writable data @d = zero 8\nfn c @f(%x: f64, %p: word) -> i64 {{\n{body}\nret %r\n}}");
        fuzz::text(source.as_bytes())
    };
    assert_eq!(reach("%r: i64 = load [@d]"), Reach::Compared);
    assert_eq!(reach("%r: i64 = ftos %x"), Reach::Compared);
    for body in ["%r: i64 = load [@d + 8]", "%r: i64 = load [%p]", "%y = sqrt %x\n%r = bitcast %y"] {
        assert_eq!(reach(body), Reach::Compiled, "{body}");
    }
    assert_eq!(reach("%r = add %x, %p"), Reach::Refused);
}
