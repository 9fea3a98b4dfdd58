//! Tail calls from every arity up to 20 to every other pass the right arguments, in constant stack.
//!
//! One ring of 441 functions has each pair of arities once. Each function checks its parameters, shuffles
//! them, and tail-calls the next. The first, which has none, counts the laps and watches where its frame is.
//! Guest code cannot keep that address, so there the ring runs under a limit that a word lost on each lap would pass.

use springtail::ir::{
    Address, CallConv, ConvertOp, Data, FuncId, FunctionBuilder, Linkage, Module, Offset, Scalar, Signature,
    SlotData, Type, Value,
};

use crate::platform::{finalized_with, levels};

const ARITIES: usize = 21;
const LAPS: i64 = 1000;
const GUEST_STACK_LIMIT: i64 = 2048;
/// What the ring returns if all is well, and if the stack has moved. A function whose parameters are wrong
/// returns its place.
const DONE: i32 = -1;
const STACK_MOVED: i32 = -2;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Direct,
    Indirect,
    /// Direct, after a call across which all the parameters are live.
    Framed,
}

/// A function of the ring.
struct Hop {
    /// What it must be given.
    params: Vec<Scalar>,
}

/// A de Bruijn sequence of order two, with arguments.
fn ring() -> Vec<Hop> {
    let arities = (0..ARITIES)
        .flat_map(|low| [low].into_iter().chain((low + 1..ARITIES).flat_map(move |high| [low, high])));
    let mut seed = 1u64;
    let mut random = move || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        seed.rotate_left(32)
    };
    let mut ring: Vec<Hop> = Vec::new();
    for (place, arity) in arities.enumerate() {
        use Type::*;
        // Stretches of mostly integers and of mostly floats overflow each kind of register.
        let types: &[Type] =
            [Type::NATIVE, &[I32, I64, Word, Ref, Word, I64, F64], &[F32, F64, F64, F32, I64]][place / 5 % 3];
        let mut unused = ring.last().map_or(Vec::new(), |hop| hop.params.clone());
        let mut choose = |_| {
            let ty = types[random() as usize % types.len()];
            let candidates: Vec<_> = (0..unused.len()).filter(|&it| unused[it].ty() == ty).collect();
            match (candidates.len(), ty) {
                (0, F32) => Scalar::from(random() as i16 as f32 + 0.5),
                (0, F64) => Scalar::from(random() as i32 as f64 / 3.0),
                (0, _) => Scalar::new(ty, random()),
                (count, _) => unused.swap_remove(candidates[random() as usize % count]),
            }
        };
        ring.push(Hop { params: (0..arity).map(&mut choose).collect() });
    }
    ring
}

impl Hop {
    fn signature(&self, conv: CallConv) -> Signature {
        let types: Vec<_> = self.params.iter().map(|param| param.ty()).collect();
        Signature::new(conv, &types, &[Type::I32])
    }
}

/// Returns `result` if the condition holds, and otherwise goes on.
fn return_if(b: &mut FunctionBuilder, condition: Value, result: i32) {
    let (leave, stay, result) = (b.block(&[]), b.block(&[]), b.i32(result));
    b.branch(condition, leave, &[], stay, &[]);
    b.switch_to(leave);
    b.ret(&[result]);
    b.switch_to(stay);
}

fn count_lap(b: &mut FunctionBuilder, conv: CallConv, limit: i64) {
    let state = b.module().declare_data("state", Linkage::Local).unwrap();
    b.module().define_data(state, Data::zeroed(Offset::words(2))).unwrap();
    let state = b.address(state);
    let laps = b.load(Type::Word, state);
    if conv == CallConv::Tail {
        let slot = b.slot(SlotData::new(8));
        let (here, last_frame) = (b.slot_address(slot), Address::new(state).offset(Offset::words(1)));
        let (before, zero) = (b.load(Type::Word, last_frame), b.word(0));
        let (has_lapped, differs) = (b.ne(laps, zero), b.ne(here, before));
        let has_moved = b.and(has_lapped, differs);
        return_if(b, has_moved, STACK_MOVED);
        b.store(last_frame, here);
    }
    let (limit, one) = (b.word(limit), b.word(1));
    let (is_done, laps) = (b.eq(laps, limit), b.add(laps, one));
    return_if(b, is_done, DONE);
    b.store(state, laps);
}

/// The functions of the ring at the places that `is_defined` picks. The rest are imports.
fn build(conv: CallConv, style: Style, laps: i64, is_defined: impl Fn(usize) -> bool) -> Module {
    let (ring, mut module) = (ring(), Module::new());
    let declare = |(place, hop): (usize, &Hop)| {
        let linkage = if is_defined(place) { Linkage::Export } else { Linkage::Import };
        module.declare_function(&format!("hop{place}"), linkage, hop.signature(conv)).unwrap()
    };
    let ids: Vec<FuncId> = ring.iter().enumerate().map(declare).collect();
    let helper = Signature::new(CallConv::C, &[], &[Type::I32]);
    let helper = module.declare_function("rand", Linkage::Import, helper).unwrap();

    for (place, hop) in ring.iter().enumerate().filter(|&(place, _)| is_defined(place)) {
        let next = (place + 1) % ring.len();
        let signature = module.intern_signature(ring[next].signature(conv)).unwrap();
        let mut b = module.build_function(ids[place]).unwrap();
        b.set_noinline();
        if place == 0 {
            count_lap(&mut b, conv, laps);
        }
        if style == Style::Framed {
            b.call(helper, &[]);
        }
        let mut is_wrong = b.i32(0);
        for (position, expected) in hop.params.iter().enumerate() {
            let expected = b.constant(expected.ty(), expected.bits());
            let differs = b.ne(b.param(position), expected);
            is_wrong = b.or(is_wrong, differs);
        }
        return_if(&mut b, is_wrong, place as i32);
        let pass = |wanted: &Scalar| match hop.params.iter().position(|param| param == wanted) {
            Some(position) => b.param(position),
            None => b.constant(wanted.ty(), wanted.bits()),
        };
        let args: Vec<Value> = ring[next].params.iter().map(pass).collect();
        if style == Style::Indirect {
            let address = b.address(ids[next]);
            b.tail_call_indirect(signature, address, &args);
        } else {
            b.tail_call(ids[next], &args);
        }
        b.finish().unwrap();
    }
    if is_defined(0) {
        define_start(&mut module, conv, ids[0]);
    }
    module
}

/// `@start` is a `c` function that gives the ring's result, or else the entry of a process that does.
fn define_start(module: &mut Module, conv: CallConv, first: FuncId) {
    let (is_guest, words) = (conv == CallConv::Guest, &[Type::Word, Type::Ref]);
    let start = if is_guest {
        Signature::new(conv, words, words)
    } else {
        Signature::new(CallConv::C, &[], &[Type::I32])
    };
    let start = module.declare_function("start", Linkage::Export, start).unwrap();
    let mut b = module.build_function(start).unwrap();
    if is_guest {
        let service = Signature::new(CallConv::C, &[Type::Word], &[]);
        let service = b.module().declare_function("springtail_set_stack_limit", Linkage::Import, service);
        let limit = b.word(GUEST_STACK_LIMIT);
        b.call(service.unwrap(), &[limit]);
    }
    let mut results = b.call(first, &[]).to_vec();
    if is_guest {
        results = vec![b.convert(ConvertOp::Sext, Type::Word, results[0]), b.param(1)];
    }
    b.ret(&results);
    b.finish().unwrap();
}

#[track_caller]
fn check(result: i32) {
    assert_ne!(result, STACK_MOVED, "the stack is not where it was a lap before");
    if let Ok(place @ 1..) = usize::try_from(result) {
        let ring = ring();
        panic!("@hop{place} got wrong arguments: {:?} from {:?}", ring[place].params, ring[place - 1].params);
    }
    assert_eq!(result, DONE);
}

fn run_in_jit(style: Style) {
    let module = build(CallConv::Tail, style, LAPS, |_| true);
    for options in levels() {
        let jit = finalized_with(options, module.clone(), &[]);
        let start = jit.function::<unsafe extern "C" fn() -> i32>("start").unwrap();
        // SAFETY: the ring touches only its own datum, and the JIT outlives the call.
        check(unsafe { start() });
    }
}

/// The last module is optimised, so with two each call passes from one level to the other.
#[cfg(unix)]
fn run_linked(modules: &[Module]) {
    use springtail_testkit::tools::{Toolchain, run};
    let main = "#include <stdio.h>\nint start(void);\nint main(void) { printf(\"%d\", start()); }";
    for toolchain in Toolchain::each() {
        let target = toolchain.platform().triple().parse().unwrap();
        let (mut link, program) = (toolchain.c(), toolchain.program("ring"));
        for (number, (module, options)) in modules.iter().rev().zip(levels().into_iter().rev()).enumerate() {
            let object = springtail::write_object(module, &target, options).unwrap();
            link.arg(toolchain.write(&format!("{number}.o"), object));
        }
        run(link.arg(toolchain.write("main.c", main)).arg("-o").arg(&program));
        println!("{target}");
        check(toolchain.run(&program).parse().unwrap());
    }
}

#[test]
fn the_ring_has_every_pair_of_arities() {
    let arities: Vec<_> = ring().iter().map(|hop| hop.params.len()).collect();
    let pairs: std::collections::HashSet<_> = arities.iter().zip(arities.iter().cycle().skip(1)).collect();
    assert_eq!(pairs.len(), ARITIES * ARITIES);
    assert_eq!((arities[0], arities.iter().max()), (0, Some(&20)));
}

#[test]
fn direct_in_the_jit() {
    run_in_jit(Style::Direct);
}

#[test]
fn indirect_in_the_jit() {
    run_in_jit(Style::Indirect);
}

#[test]
fn from_full_frames_in_the_jit() {
    run_in_jit(Style::Framed);
}

#[test]
#[cfg(unix)]
fn direct_and_linked() {
    run_linked(&[build(CallConv::Tail, Style::Direct, LAPS, |_| true)]);
}

#[test]
#[cfg(unix)]
fn imported_from_full_frames_and_linked() {
    run_linked(&[0, 1].map(|parity| build(CallConv::Tail, Style::Framed, LAPS, |place| place % 2 == parity)));
}

/// Under stress each entry moves the stack, with all of its arguments live.
#[test]
fn guest_in_the_jit() {
    for (style, is_stressed) in [(Style::Direct, false), (Style::Indirect, false), (Style::Framed, true)] {
        let module = build(CallConv::Guest, style, if is_stressed { 2 } else { LAPS }, |_| true);
        let start = module.lookup_function("start").unwrap();
        for options in levels() {
            let mut jit = finalized_with(options, module.clone(), &[]);
            jit.guest_config_mut().stress_stack = is_stressed;
            // SAFETY: the ring touches only its own datum, and nothing collects.
            let results = unsafe { jit.invoke(start, &[Scalar::word(0), Scalar::new(Type::Ref, 0)]) };
            check(results.unwrap()[0].bits() as i32);
        }
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn guest_imported_from_full_frames_and_linked() {
    use springtail_testkit::tools::{Platform, Toolchain};
    let main = r#"
        #include <springtail_guest.h>
        #include <stdio.h>
        extern char start[];
        int main(void) {
            uintptr_t results[2];
            int status = springtail_run(start, 0, 0, results, 0);
            printf("%d", (int)results[0]);
            return status;
        }"#;
    let halves =
        [0, 1].map(|parity| build(CallConv::Guest, Style::Framed, LAPS, |place| place % 2 == parity));
    for toolchain in Platform::ALL.into_iter().filter_map(Toolchain::new) {
        let target = toolchain.platform().triple().parse().unwrap();
        let [even, odd] = [0, 1].map(|number| {
            let object = springtail::write_object(&halves[number], &target, levels()[number]).unwrap();
            toolchain.write(&format!("{number}.o"), object)
        });
        let inputs = [even, odd, toolchain.write("main.c", main)];
        let Some(program) = crate::program::link_with_runtime(&toolchain, &inputs) else { continue };
        println!("{target}");
        check(toolchain.run(program).parse().unwrap());
    }
}
