//! What is peculiar to arm64: its patterns, its immediates and the short reach of its branches.
//!
//! The programs here really run on any host: in the JIT of an arm64 process, and otherwise linked, under qemu.

mod distances;
mod immediates;
mod patterns;

use springtail::ir::{CallConv, FunctionBuilder, Linkage, Module, Scalar, Signature, Type};
use springtail::{Jit, write_object};
use springtail_testkit::tools::{Machine, Toolchain, run};

use crate::level::default_options;
use crate::machine_code;

/// Room for the greatest frame. Pages that are never touched cost nothing.
const STACK_SIZE: usize = (1 << 30) + (1 << 20);

/// Calls `@run` on a large stack, and prints its cells.
const DRIVER: &str = r#"
#include <pthread.h>
#include <stdio.h>

void run(unsigned long *cells);
static unsigned long cells[CELLS];

static void *start(void *unused) {
    run(cells);
    return unused;
}

int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, STACK_SIZE)
        || pthread_create(&thread, &attributes, start, 0) || pthread_join(thread, 0))
        return 1;
    for (int i = 0; i < CELLS; i++) printf("%lu\n", cells[i]);
}
"#;

/// Starts `@run`, which takes the address of some zeroed cells of eight bytes.
fn build_run(module: &mut Module) -> FunctionBuilder<'_> {
    let signature = Signature::new(CallConv::C, &[Type::Word], &[]);
    let id = module.declare_function("run", Linkage::Export, signature).unwrap();
    module.build_function(id).unwrap()
}

fn with_cells(count: usize, call: impl FnOnce(&[Scalar])) -> Vec<u64> {
    let mut cells = vec![0_u64; count];
    call(&[Scalar::word(cells.as_mut_ptr() as isize as i64)]);
    cells
}

/// The cells that `@run` leaves in the interpreter.
fn interpret(module: &Module, count: usize) -> Vec<u64> {
    let id = module.lookup_function("run").unwrap();
    // SAFETY: these tests' programs touch only their cells and their slots.
    with_cells(count, |args| drop(unsafe { springtail::interpret(module, id, args) }.unwrap()))
}

/// The cells that `@run` leaves on arm64, or `None` if this machine lacks the tools.
fn execute(module: Module, count: usize) -> Option<Vec<u64>> {
    if Machine::HOST == Machine::Aarch64 {
        let in_jit = move || {
            let id = module.lookup_function("run").unwrap();
            let mut jit = Jit::new(module, default_options()).unwrap();
            jit.finalize().unwrap();
            // SAFETY: as in `interpret`.
            with_cells(count, |args| drop(unsafe { jit.invoke(id, args) }.unwrap()))
        };
        return Some(
            std::thread::Builder::new().stack_size(STACK_SIZE).spawn(in_jit).unwrap().join().unwrap(),
        );
    }
    let toolchain = Toolchain::new(Machine::Aarch64)?;
    let object = write_object(&module, &machine_code::target(Machine::Aarch64), default_options()).unwrap();
    let inputs = [toolchain.write("driver.c", DRIVER), toolchain.write("run.o", object)];
    let (sizes, program) =
        ([format!("-DCELLS={count}"), format!("-DSTACK_SIZE={STACK_SIZE}")], toolchain.path("run"));
    run(toolchain.c().args(sizes).args(inputs).args(["-pthread", "-o"]).arg(&program));
    Some(run(&mut toolchain.command(program)).lines().map(|line| line.parse().unwrap()).collect())
}
