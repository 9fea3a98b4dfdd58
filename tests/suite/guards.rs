//! Guards, beyond what `tests/ir/guards.sir` runs: many sites, other threads, machine code and objects.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use springtail::ir::{CallConv, DataId, Linkage, Module, Scalar, Signature, Type, text};
use springtail::{Error, Jit, OptLevel, SharedJit, Target};

use crate::ir_files::{MODES, compile, parse};
use crate::level::default_options;

type Probe = unsafe extern "C" fn() -> i32;

/// Adds a batch with a function that gives 0 while the guard `name` holds, and then 1.
fn add_probe(jit: &mut Jit, name: &str) -> (DataId, Probe) {
    let module = jit.module_mut();
    let (guard, name) = (module.declare_guard(name, Linkage::Local).unwrap(), module.symbols().len());
    let (name, signature) = (format!("probe{name}"), Signature::new(CallConv::C, &[], &[Type::I32]));
    let id = module.declare_function(&name, Linkage::Local, signature).unwrap();
    let mut b = module.build_function(id).unwrap();
    let (done, zero, one) = (b.block(&[Type::I32]), b.i32(0), b.i32(1));
    b.guard(guard, done, &[zero], done, &[one]);
    b.switch_to(done);
    b.ret(&b.block_params(done).to_vec());
    b.finish().unwrap();
    jit.finalize().unwrap();
    (guard, jit.function(&name).unwrap())
}

fn ask(probe: Probe) -> i32 {
    // SAFETY: a probe touches only its guard, and each test keeps its JIT.
    unsafe { probe() }
}

#[test]
fn a_guard_holds_for_all_batches_until_it_is_invalidated() {
    let mut jit = Jit::new(Module::new(), default_options()).unwrap();
    let [(one, first), (two, other), (_, second)] = ["one", "two", "one"].map(|it| add_probe(&mut jit, it));
    assert_eq!([first, second, other].map(ask), [0, 0, 0]);
    jit.invalidate(one).unwrap();
    jit.invalidate(one).unwrap();
    let late = add_probe(&mut jit, "one").1;
    assert_eq!([first, second, late, other].map(ask), [1, 1, 1, 0]);
    assert_eq!([one, two].map(|guard| jit.guard_holds(guard).unwrap()), [false, true]);
}

/// A site that was not forgotten would spoil the function that gets its memory.
#[test]
fn freeing_forgets_sites_and_keeps_a_guard_that_is_used() {
    let mut jit = Jit::new(Module::new(), default_options()).unwrap();
    add_probe(&mut jit, "old");
    let (guard, old) = add_probe(&mut jit, "old");
    let id = jit.function_at(old as usize).unwrap();
    // SAFETY: nothing runs the probe from here on.
    unsafe {
        assert!(matches!(jit.free(&[guard.into()]), Err(Error::InUse { .. })));
        jit.free(&[id.into()]).unwrap();
    }
    let new = add_probe(&mut jit, "new").1;
    assert_eq!(new as usize, old as usize);
    jit.invalidate(guard).unwrap();
    assert_eq!(ask(new), 0);
}

/// `@caller` has inlined `@answer`, and `@late` is first compiled when that no longer holds.
#[test]
fn a_guard_lets_an_inlined_open_function_be_redefined() {
    let user = |name| {
        format!(
            "fn c @{name}() -> i32 {{\n guard @g, inlined, called\ninlined:\n ret 1\ncalled:\n %x = call @answer()\n ret %x\n}}\n"
        )
    };
    let source = "writable data @g = i32 0\nopen fn c @answer() -> i32 {\n ret 1\n}\n".to_owned();
    let module = parse(&(source + &user("caller") + &user("late")), "open.sir");
    let shared = SharedJit::new(Jit::new(module, default_options()).unwrap());
    shared.lock().unwrap().finalize_lazily().unwrap();
    let [caller, late] = ["caller", "late"].map(|name| shared.lock().unwrap().function(name).unwrap());
    assert_eq!(ask(caller), 1);
    {
        let mut jit = shared.lock().unwrap();
        let module = jit.module_mut();
        let guard = module.declare_guard("g", Linkage::Local).unwrap();
        let mut b = module.build_function(module.lookup_function("answer").unwrap()).unwrap();
        let two = b.i32(2);
        b.ret(&[two]);
        b.finish().unwrap();
        jit.finalize().unwrap();
        jit.invalidate(guard).unwrap();
    }
    assert_eq!([caller, late].map(ask), [2, 2]);
}

#[test]
fn code_sees_its_own_invalidations() {
    let module = parse(include_str!("../ir/guards.sir"), "guards.sir");
    let runs: [(&str, &[Scalar], &[Scalar]); 3] = [
        ("around_a_call", &[3_i64, 40].map(Scalar::from), &[3_i64, 40, 40].map(Scalar::from)),
        ("in_a_loop", &[7.into()], &[8.into(), 2.5_f64.into(), 1.5_f64.into()]),
        ("by_flag", &[], &[2.into()]),
    ];
    let mut jits = MODES.map(|(level, few_registers)| compile(module.clone(), level, few_registers));
    for (name, args, results) in runs {
        let id = module.lookup_function(name).unwrap();
        // SAFETY: the functions touch only their guards.
        unsafe {
            assert_eq!(springtail::interpret(&module, id, args).unwrap(), results, "{name}");
            jits.iter_mut().for_each(|jit| assert_eq!(jit.invoke(id, args).unwrap(), results, "{name}"));
        }
    }
}

#[test]
fn another_jit_can_import_a_guard() {
    let mut owner = Jit::new(Module::new(), default_options()).unwrap();
    let (guard, own) = add_probe(&mut owner, "g");
    let address = owner.address(guard).unwrap();
    let source = "import data @g\nfn c @f() -> i32 {\n guard @g, a, b\na:\n ret 0\nb:\n ret 1\n}";
    let mut user = Jit::new(parse(source, "user.sir"), default_options()).unwrap();
    user.define_symbol("g", address);
    user.finalize().unwrap();
    let probes = [own, user.function("f").unwrap()];
    let imported = user.module_mut().declare_guard("g", Linkage::Import).unwrap();
    assert!(user.invalidate(imported).unwrap_err().to_string().contains("only by its address"));
    assert_eq!(probes.map(ask), [0, 0]);
    // SAFETY: it is a guard's address.
    unsafe { Jit::invalidate_at(address) }.unwrap();
    assert_eq!(probes.map(ask), [1, 1]);
}

#[test]
fn a_guard_of_a_module_that_was_swapped_in_is_refused() {
    let finalized = |source| {
        let mut jit = Jit::new(parse(source, "swap.sir"), default_options()).unwrap();
        jit.finalize().unwrap();
        jit
    };
    // The one symbol of each has the same id, but the first cannot be written.
    let (mut jit, mut other) = (finalized("data @g = i32 0"), finalized("writable data @g = i32 0"));
    let guard = other.module_mut().declare_guard("g", Linkage::Local).unwrap();
    std::mem::swap(jit.module_mut(), other.module_mut());
    for error in [jit.invalidate(guard).err(), jit.guard_holds(guard).err(), jit.finalize().err()] {
        assert!(error.unwrap().to_string().contains("taken out"));
    }

    std::mem::swap(jit.module_mut(), other.module_mut());
    other.invalidate(guard).unwrap();
    *other.module_mut() = other.module().clone();
    assert!(other.guard_holds(guard).is_err());
}

/// A chain of sites that counts how many are taken. The squarings put them at every alignment, and the branch
/// over them all has to grow.
fn chain(sites: usize) -> String {
    let mut source = String::from("writable data @g = i32 0\nfn c @f(%skip: i32) -> i32 {\n");
    writeln!(source, " br %skip, b{sites}(-1), b0(0)").unwrap();
    for i in 0..sites {
        let (next, count) = (i + 1, i % 8);
        writeln!(source, "b{i}(%n{i}_0: i32):\n guard @g, h{i}, s{i}\nh{i}:").unwrap();
        (0..count).for_each(|k| writeln!(source, " %n{i}_{} = mul %n{i}_{k}, %n{i}_{k}", k + 1).unwrap());
        writeln!(source, " jump b{next}(%n{i}_{count})").unwrap();
        writeln!(source, "s{i}:\n %t{i} = add %n{i}_0, 1\n jump b{next}(%t{i})").unwrap();
    }
    source + &format!("b{sites}(%n: i32):\n ret %n\n}}")
}

#[test]
fn every_site_is_patched_wherever_it_lies() {
    for (level, few_registers) in MODES {
        let mut jit = compile(parse(&chain(200), "chain.sir"), level, few_registers);
        let guard = jit.module_mut().declare_guard("g", Linkage::Local).unwrap();
        let f = jit.function::<unsafe extern "C" fn(i32) -> i32>("f").unwrap();
        // SAFETY: the function touches no memory.
        let results = || [0, 1].map(|skip| unsafe { f(skip) });
        assert_eq!(results(), [0, -1]);
        jit.invalidate(guard).unwrap();
        assert_eq!(results(), [200, -1]);
    }
}

#[test]
fn a_site_is_one_no_op_and_in_an_object_a_test() {
    let module = parse(&text::print(&parse(&chain(40), "chain.sir")), "printed.sir");
    for level in [OptLevel::O0, OptLevel::O2] {
        let mut options = default_options();
        options.level = level;
        let listing = springtail::disassemble_for_jit(&module, &Target::host(), options).unwrap();
        let lines: Vec<&str> = listing.lines().collect();
        let mut lengths = Vec::new();
        for site in lines.windows(3).filter(|lines| lines[1].ends_with("once @g is invalid")) {
            let [offset, bytes, name] = site[1].split_whitespace().collect::<Vec<_>>()[..3] else { panic!() };
            assert!(name == "nop" && site[0].trim().starts_with("guard @g"), "{listing}");
            assert!(!site[2].contains("jmp") && !site[2].contains(" b "), "{listing}");
            let (start, length) = (usize::from_str_radix(offset, 16).unwrap(), bytes.len() / 2);
            assert_eq!((start + length - length.min(5)) / 8, (start + length - 1) / 8, "{listing}");
            lengths.push(length);
        }
        assert_eq!(lengths.len(), 40, "{listing}");
        let wanted = if cfg!(target_arch = "aarch64") { 4..=4 } else { 5..=9 };
        assert!(lengths.iter().all(|length| wanted.contains(length)), "{listing}");
        assert!(BTreeSet::from_iter(lengths).len() > wanted.count() / 2, "{listing}");

        let listing = springtail::disassemble(&module, &Target::host(), options).unwrap();
        assert!(!listing.contains("nop") && listing.contains("@g"), "{listing}");
    }
}

/// Each thread runs the site whose turn it is. It must never be taken early, nor be passed late.
#[test]
fn threads_see_an_invalidation_as_soon_as_it_returns() {
    const GUARDS: usize = 40;
    let mut jit = Jit::new(Module::new(), default_options()).unwrap();
    let probes: Vec<_> = (0..GUARDS).map(|index| add_probe(&mut jit, &format!("g{index}"))).collect();
    let [begun, ended, asked] = [0; 3].map(AtomicUsize::new);
    let watch = || {
        for (index, &(_, probe)) in probes.iter().enumerate() {
            loop {
                let is_late = ended.load(SeqCst) > index;
                let is_taken = ask(probe) == 1;
                assert!(if is_taken { begun.load(SeqCst) > index } else { !is_late }, "guard {index}");
                asked.fetch_max(index + 1, SeqCst);
                if is_late {
                    break;
                }
                thread::yield_now();
            }
        }
    };
    thread::scope(|scope| {
        let watchers = [(); 2].map(|()| scope.spawn(watch));
        for (index, &(guard, _)) in probes.iter().enumerate() {
            while asked.load(SeqCst) <= index && !watchers.iter().any(|it| it.is_finished()) {
                thread::yield_now();
            }
            begun.store(index + 1, SeqCst);
            jit.invalidate(guard).unwrap();
            ended.store(index + 1, SeqCst);
        }
    });
}

#[test]
fn only_a_writable_flag_can_be_a_guard() {
    let user = "fn c @f() {\n guard @g, a, a\na:\n ret\n}\n";
    for (item, cause) in [
        ("data @g = i32 0", "is not `writable`"),
        ("writable data @g = i16 0", "has fewer than 4 bytes"),
        ("writable data @g align 2 = i32 0", "is aligned to fewer than 4 bytes"),
        ("thread_local data @g = i32 0", "is thread-local"),
        ("import fn c @g()", "is a function"),
    ] {
        for source in [format!("{item}\n{user}"), format!("{user}{item}")] {
            let errors = text::parse(&source, "bad.sir").unwrap_err();
            assert!(errors.len() == 1 && errors[0].message.contains(&format!("@g {cause}")), "{errors:?}");
        }
    }
    let errors = text::parse(&user.replace("@g", "1"), "bad.sir").unwrap_err();
    assert_eq!(errors[0].message, "`guard` takes a symbol");

    let mut jit = Jit::new(Module::new(), default_options()).unwrap();
    let guard = jit.module_mut().declare_guard("g", Linkage::Local).unwrap();
    assert_eq!(jit.invalidate(guard).unwrap_err().to_string(), "the guard @g is not finalised");
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_linked_program_invalidates_its_guards() {
    use springtail_testkit::tools::{Toolchain, run};

    let main = "
        import fn c @from_c() -> i32
        import data @of_c
        export fn c @main() -> i32 {
            %steady = call @steady(5)
            %before, %after, %again = call @around_a_call(3, 40)
            %flag = call @by_flag()
            guard @of_c, first, wrong
        first:
            %zero = call @from_c()
            guard @of_c, wrong, second
        second:
            call @report(%steady, %before, %after, %flag)
            ret %zero
        wrong:
            ret 1
        }
        import fn c @report(i32, i64, i64, i32)";
    let c = r#"
        #include <stdio.h>
        #include "springtail_runtime.h"
        uint32_t of_c;
        int from_c(void) { springtail_invalidate(&of_c); return 0; }
        void report(int a, int64_t b, int64_t c, int d) { printf("%d %d %d %d", a, (int)b, (int)c, d); }"#;
    let module = parse(&format!("{}{main}", include_str!("../ir/guards.sir")), "main.sir");
    for toolchain in Toolchain::each() {
        let Some(runtime) = toolchain.guest_runtime() else { continue };
        let target = toolchain.platform().triple().parse().unwrap();
        let object = springtail::write_object(&module, &target, default_options()).unwrap();
        let (inputs, program) =
            ([toolchain.write("main.o", object), toolchain.write("host.c", c)], toolchain.program("guards"));
        run(toolchain.c().args(inputs).args(runtime).arg("-o").arg(&program));
        assert_eq!(toolchain.run(&program), "16 3 40 2", "{}", toolchain.platform());
    }
}
