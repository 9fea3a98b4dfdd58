//! The program on a system that refuses it memory. An emulator would take the refusals for itself.

use std::os::unix::process::CommandExt;
use std::{fs, io};

use crate::program::{Ending, feed, springtail};

/// Runs the program in a process that `restrict` has prepared, with nothing but system calls.
fn restricted(
    restrict: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
    args: &[&str],
    input: &str,
) -> Ending {
    let mut command = springtail(args);
    // SAFETY: a forked child may make system calls.
    feed(unsafe { command.env("RUST_BACKTRACE", "0").pre_exec(restrict) }, input)
}

/// Runs the program with this many MiB of addresses.
fn within(mebibytes: u64, args: &[&str], input: &str) -> Ending {
    let limit = libc::rlimit { rlim_cur: mebibytes << 20, rlim_max: mebibytes << 20 };
    let restrict = move || {
        // SAFETY: the limit is a valid struct.
        if unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) } == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    };
    restricted(restrict, args, input)
}

#[test]
fn a_stack_or_a_heap_that_cannot_grow_is_an_exception_and_no_output_is_lost() {
    let with_main = |growth: &str| {
        format!(
            "policy bundled
            import fn c @putchar(i32) -> i32
            fn guest @main() {{\n call @putchar(33)\n call @grow(0)\n ret\n}}
            fn guest @grow(%kept: ref) {{\n{growth}\n}}"
        )
    };
    let stack = "slot $s 100000\n store [$s], 1:i32 trapping\n call @grow(%kept)\n ret";
    let heap = "%more = alloc 0xff0000, 0x40000000\n store [%more + 1w], 1:i32 trapping\n ret";
    for growth in [stack, heap] {
        let ending = within(300, &["run", "-"], &with_main(growth));
        assert_eq!(ending.fails(70, &["out of memory", "in @grow at <stdin>:"]).stdout, "!");
    }
}

#[test]
fn a_build_that_runs_out_of_memory_says_so_and_keeps_the_old_output() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out.o");
    fs::write(&output, "old").unwrap();
    let build = |text: &str| within(300, &["build", "-", "-o", output.to_str().unwrap()], text);
    let datum = |name| format!("data @{name} = zero 0x40000000\n");
    build(&datum("a")).fails(70, &["error: the system refused more memory"]);
    // What is over the limit is refused before any of it is made.
    build(&["a", "b"].map(datum).concat()).fails(1, &["in @b", "limit of 2 GiB"]);
    assert_eq!(
        (fs::read(&output).unwrap(), fs::read_dir(folder.path()).unwrap().count()),
        (b"old".into(), 1)
    );
}

#[test]
fn a_program_that_aborts_by_itself_still_ends_by_the_signal() {
    let text = "import fn c @abort()\nfn c @main() {\n call @abort()\n ret\n}";
    let ending = within(4096, &["run", "-"], text);
    assert_eq!((ending.status, &*ending.stderr), (None, ""));
}

/// Makes this process fail as under a policy against generated code: only a private mapping, as of a library, can be
/// made executable, and only as it is mapped.
fn forbid_generated_code() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    // The call's number is at 0, and its arguments start at 16.
    let (number, protection, flags) = (0, 32, 40);
    let mut filter = [
        load(number),
        step(BPF_JMP | BPF_JEQ, libc::SYS_mprotect as u32, 3, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_mmap as u32, 0, 5),
        load(flags),
        step(BPF_JMP | BPF_JSET, libc::MAP_SHARED as u32, 0, 3),
        load(protection),
        step(BPF_JMP | BPF_JSET, libc::PROT_EXEC as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EACCES as u32, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program is valid, and both calls only restrict this process.
    let is_set = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program) == 0
    };
    if is_set { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[test]
fn refused_executable_memory_is_named_and_stops_no_build() {
    let text = "export fn c @main() {\n ret\n}";
    let with = |args: &[&str]| restricted(forbid_generated_code, args, text);
    for args in [&["run", "-"][..], &["run", "--lazy", "-"], &["run", "-g", "-"]] {
        with(args).fails(70, &["the system refused to", "executable", "Permission denied"]);
    }
    with(&["build", "-", "-o", "/dev/null"]).gives(0, "");
}
