//! What an IR file cannot test alone: the most results, the largest frames, and atomics under contention.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use springtail::ir::{Scalar, Signature, Type};
use springtail::{Jit, OptLevel, Options};

use crate::ir_files::{MODES, child_argument, compile, parse, run_child};

/// `@outer` passes its arguments down through a call, and through tail calls to fewer and to more arguments.
/// They come back reversed, twice.
fn relay(types: &[Type]) -> String {
    let join = |part: &dyn Fn(usize) -> String| (0..types.len()).map(part).collect::<Vec<_>>().join(", ");
    let mirror = |index: usize| types.len() - 1 - index;
    let params = join(&|index| format!("%p{index}: {}", types[index]));
    let (results, reversed) =
        (join(&|index| types[index].to_string()), join(&|index| types[mirror(index)].to_string()));
    let (args, names) = (join(&|index| format!("%p{index}")), join(&|index| format!("%r{index}")));
    let cells = || types.iter().enumerate().map(|(index, ty)| (index, ty, 8 * index));
    let stores: String =
        cells().map(|(index, _, at)| format!("store [@cells + {at}], %p{index}\n")).collect();
    let loads: String =
        cells().map(|(index, ty, at)| format!("%p{index}: {ty} = load [%cells + {at}]\n")).collect();
    let backwards = |sigil: &str| join(&|index| format!("%{sigil}{}", mirror(index)));
    let (args_reversed, names_reversed) = (backwards("p"), backwards("r"));
    format!(
        "writable data @cells = zero 2048
        fn tail @outer({params}) -> {results} {{
            {names} = call @wide({args})
            ret {names_reversed}
        }}
        noinline fn tail @wide({params}) -> {reversed} {{
            {stores} tailcall @narrow(@cells, @reverse)
        }}
        noinline fn tail @narrow(%cells: word, %next: word) -> {reversed} {{
            {loads} tailcall %next({args}) as tail({results}) -> {reversed}
        }}
        noinline fn tail @reverse({params}) -> {reversed} {{
            ret {args_reversed}
        }}"
    )
}

#[test]
fn many_results_pass_through_tail_calls() {
    let mixes: [&[Type]; 4] = [Type::NATIVE, &[Type::I64], &[Type::F64], &[Type::I32, Type::F32]];
    let small = mixes.into_iter().flat_map(|mix| [1, 2, 3, 4, 5, 7, 9, 17].map(|count| (mix, count)));
    for (mix, count) in small.chain([(Type::NATIVE, Signature::MAX_TAIL_ARITY)]) {
        let types: Vec<Type> = mix.iter().copied().cycle().take(count).collect();
        let arg = |(&ty, number): (&Type, u64)| match ty {
            Type::Word | Type::Ref => Scalar::new(ty, number),
            _ => Scalar::new(ty, number * 0x0001_0000_0001_0001),
        };
        let args: Vec<Scalar> = types.iter().zip(1..).map(arg).collect();
        let module = parse(&relay(&types), "relay.sir");
        let outer = module.lookup_function("outer").unwrap();
        // SAFETY: the module touches only its own data.
        assert_eq!(unsafe { springtail::interpret(&module, outer, &args) }.unwrap(), args);
        for (level, few_registers) in MODES {
            // SAFETY: as above.
            let results = unsafe { compile(module.clone(), level, few_registers).invoke(outer, &args) };
            assert_eq!(results.unwrap(), args, "{count} of {mix:?} at {level:?}, few: {few_registers}");
        }
    }
}

/// Rust reports a stack overflow only for a fault in the guard page, which a frame with no probes jumps over.
#[test]
fn a_big_frame_stops_at_the_guard_page() {
    let Some(size) = child_argument() else {
        // Wine gives every thread at least a MiB.
        for size in [if cfg!(windows) { "1200000" } else { "409600" }, "4194304"] {
            let output = run_child(size);
            let log = String::from_utf8_lossy(&output.stderr);
            assert!(log.contains("has overflowed its stack"), "{size} bytes: {}\n{log}", output.status);
        }
        return;
    };
    // SAFETY: the limit is a valid struct. It keeps the coming abort from leaving a core file.
    #[cfg(unix)]
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
    };
    let source = format!("fn c @big() {{\n slot $s {size}\n store [$s], 1:i32 trapping\n ret\n}}");
    let jit = compile(parse(&source, "big.sir"), OptLevel::O0, false);
    let big = jit.function::<unsafe extern "C" fn()>("big").unwrap();
    let call = move || {
        // Under Wine, Rust's own handler has too little stack.
        #[cfg(windows)]
        springtail_oracle::faults::catch(|fault| {
            if fault.code == windows_sys::Win32::Foundation::EXCEPTION_STACK_OVERFLOW {
                std::io::Write::write_all(&mut std::io::stderr(), b"it has overflowed its stack").unwrap();
            }
            std::process::exit(1)
        });
        // SAFETY: the function touches only its frame, and the process ends if that does not fit.
        unsafe { big() }
    };
    thread::Builder::new().stack_size(256 << 10).spawn(call).unwrap().join().unwrap();
}

#[test]
fn a_frame_over_two_gib_is_refused() {
    // Four of these add up to a small number in 32 bits.
    for slots in [2, 4] {
        let slot = |number| format!("slot ${number} 0x40000010\nstore [${number}], 1:i32 trapping\n");
        let source = format!("fn c @huge() {{\n{}ret\n}}", (0..slots).map(slot).collect::<String>());
        let mut jit = Jit::new(parse(&source, "huge.sir"), Options::default()).unwrap();
        let message = jit.finalize().unwrap_err().to_string();
        assert!(["@huge", "frame", "limit"].iter().all(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn atomics_hold_when_threads_race() {
    const ROUNDS: u64 = 100_001;
    const BITS: [i64; 3] = [1, 1 << 31, 1 << 40];
    let module = parse(include_str!("../ir/atomics.sir"), "atomics.sir");
    for (level, few_registers) in MODES {
        let jit = compile(module.clone(), level, few_registers);
        let race = jit.function::<unsafe extern "C" fn(usize, i32, i64) -> i32>("race").unwrap();
        let (cells, start) = ([0; 6].map(AtomicU64::new), Barrier::new(BITS.len()));
        let run = |bit| {
            start.wait();
            // SAFETY: the function reaches only six aligned cells, and only atomically.
            assert_eq!(unsafe { race(cells.as_ptr() as usize, ROUNDS as i32, bit) }, 0);
        };
        thread::scope(|scope| BITS.into_iter().for_each(|bit| drop(scope.spawn(move || run(bit)))));
        let (total, every_bit) = (ROUNDS * BITS.len() as u64, BITS.iter().sum::<i64>() as u64);
        let expected = [total, (total * 0x8000_0001).wrapping_neg(), total, 0, every_bit, 0x1_0000_0001];
        assert_eq!(cells.each_ref().map(|cell| cell.load(Ordering::SeqCst)), expected);
    }
}
