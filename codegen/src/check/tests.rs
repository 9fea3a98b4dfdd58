//! Spoils right allocations in many ways, each of which the checker must refuse for the right reason.

mod toy;

use std::cell::Cell;

use springtail_abi::GuestState;
use springtail_ir::{Verifier, text};

use crate::allocate::{Action, Allocation, Origin, Root};
use crate::select::{Location, NodeKind, Operand, Role, Selection};
use crate::{Compile, CompiledFunction, Compiler, Options, Place, Reg, RegSet, Rep};

type Fault = fn(&mut Selection, &mut Allocation);

thread_local! {
    static PLANTED: Cell<Option<Fault>> = const { Cell::new(None) };
}

/// The pipeline calls this between allocation and emission.
pub fn tamper(selection: &mut Selection, allocation: &mut Allocation) {
    PLANTED.take().inspect(|fault| fault(selection, allocation));
}

/// `%x` is wanted after a call, and `%r` is a root during one.
const CALLS: &str = "
    import fn c @g(word)
    fn c @f(%x: word, %r: ref, %y: f64) -> f64 {
        call @g(7)
        store [%r], %x
        call @g(8)
        ret %y
    }";

/// The edge that goes round exchanges two values.
const LOOP: &str = "
    fn tail @f(%x: i32, %y: i32) -> i32 {
        jump round(%x, %y)
    round(%a: i32, %b: i32):
        %c = sub %a, %b
        br %c, round(%b, %a), out
    out:
        ret %a
    }";

/// `%r` is in a register at the poll, and `%x` is the handler's.
const GUEST: &str = "
    import fn guest @g()
    fn guest @f(%x: word, %r: ref) -> word {
        poll
        store [%r], %x
        jump covered
    covered catch caught:
        call @g()
        ret 0
    caught(%code: word, %value: ref):
        ret %x
    }";

fn compile(source: &str, fault: Option<Fault>) -> Result<(), String> {
    let module = text::parse(source, "test.sir").unwrap();
    let function = Verifier::default().verify(&module, module.lookup_function("f").unwrap()).unwrap();
    let mut compiler =
        Compiler::new(toy::Toy, Options { check_allocation: true, patch_guards: true, ..Options::default() });
    PLANTED.set(fault);
    compiler.compile(function, &mut CompiledFunction::default()).map_err(|error| error.to_string())
}

#[track_caller]
fn refuses(source: &str, cause: &str, fault: Fault) {
    assert_eq!(compile(source, None), Ok(()));
    let error = compile(source, Some(fault)).expect_err("the fault is not noticed");
    assert!(error.starts_with("in @f, at `") && error.contains(cause), "{error}");
}

fn action(allocation: &mut Allocation, is_it: fn(&Action) -> bool) -> &mut Action {
    allocation.actions.iter_mut().find(|action| is_it(action)).expect("there is such an action")
}

/// The first store of a value that is held in this way.
fn store(allocation: &mut Allocation, wanted: Rep) -> (&mut Origin, &mut Place) {
    let parts = allocation.actions.iter_mut().find_map(|action| match action {
        Action::Move { rep, from, to } if *rep == wanted && !matches!(to, Place::Reg(_)) => Some((from, to)),
        _ => None,
    });
    parts.expect("there is such a store")
}

/// The operands of the first node that a pattern made.
fn form(selection: &mut Selection) -> &mut [Operand] {
    let node = selection.nodes.iter().position(|node| matches!(node.kind, NodeKind::Form(_))).unwrap();
    let range = selection.operands_of(node);
    &mut selection.operands[range]
}

fn poll(allocation: &mut Allocation) -> &mut GuestState {
    &mut allocation.polls[0].1
}

fn shift(place: &mut Place, bytes: i32) {
    let (Place::Frame(offset) | Place::Outgoing(offset)) = place else { panic!("{place:?} is no memory") };
    *offset += bytes;
}

const NOTHING: Action =
    Action::Move { rep: Rep::I64, from: Origin::Place(Place::Reg(toy::SPARE)), to: Place::Reg(toy::SPARE) };

#[test]
fn a_wrong_move_is_refused() {
    refuses(CALLS, "from float register 2, but nothing has put it there", |_, allocation| {
        *store(allocation, Rep::F64).0 = Origin::Place(Place::Reg(Reg::float(2)));
    });
    refuses(CALLS, "is later taken from the slot", |_, allocation| {
        *action(allocation, |it| matches!(it, Action::Move { rep: Rep::F64, .. })) = NOTHING;
    });
    refuses(CALLS, "is moved there as another type", |_, allocation| {
        let is_load = |it: &Action| matches!(it, Action::Move { rep: Rep::F64, to: Place::Reg(_), .. });
        let Action::Move { rep, .. } = action(allocation, is_load) else { unreachable!() };
        *rep = Rep::F32;
    });
    refuses(CALLS, "another constant is put there", |_, allocation| {
        let mut constants = allocation.actions.iter_mut().filter_map(|action| match action {
            Action::Move { from: from @ Origin::Constant(_), .. } => Some(from),
            _ => None,
        });
        std::mem::swap(constants.next().unwrap(), constants.next().unwrap());
    });
    refuses(LOOP, "are taken from integer register", |_, allocation| {
        *action(allocation, |it| matches!(it, Action::Swap(..))) = NOTHING;
    });
}

#[test]
fn a_wrong_slot_is_refused() {
    refuses(CALLS, "is no place for a value of type f64", |_, allocation| {
        *store(allocation, Rep::F64).1 = Place::Frame(-8);
    });
    refuses(CALLS, "overwrit", |_, allocation| {
        let other = *store(allocation, Rep::I64).1;
        let to = store(allocation, Rep::F64).1;
        shift(to, if *to < other { 4 } else { -4 });
    });
    refuses(GUEST, "is later taken from the slot", |_, allocation| {
        *store(allocation, Rep::I64).1 = Place::Reg(toy::SPARE);
    });
}

#[test]
fn a_node_that_is_not_given_what_it_asks_is_refused() {
    refuses(LOOP, "which it does not allow", |selection, _| form(selection)[1].allowed = toy::SPARE.into());
    refuses(LOOP, "before it has read it", |selection, _| {
        let operands = form(selection);
        operands[0].location = operands[1].location;
    });
    refuses(LOOP, "are taken from integer register", |selection, _| {
        let [result, input, ..] = *form(selection) else { unreachable!() };
        form(selection)[1].role = Role::Shared;
        let uses = selection.operands.iter_mut().filter(|operand| operand.value == result.value);
        uses.for_each(|operand| operand.location = input.location);
    });
    refuses(LOOP, "before it has read it", |selection, _| {
        let operands = form(selection);
        (operands[3].location, operands[1].role) = (operands[1].location, Role::Shared);
    });
    refuses(LOOP, "this writes something else there", |selection, _| {
        let operands = form(selection);
        (operands[3].location, operands[1].location) = (operands[1].location, operands[2].location);
    });
    refuses(LOOP, "this destroys it", |selection, _| {
        let Location::Reg(reg) = form(selection)[1].location else { unreachable!() };
        selection.nodes[2..].iter_mut().for_each(|node| node.clobbers |= reg);
    });
    refuses(LOOP, "another node is emitted in its place", |_, allocation| {
        *action(allocation, |it| matches!(it, Action::Node(2))) = Action::Node(0);
    });
}

#[test]
fn a_preserved_register_that_is_not_saved_is_refused() {
    refuses(CALLS, "is written but not saved", |_, allocation| allocation.frame.saved = RegSet::EMPTY);
}

#[test]
fn wrong_roots_are_refused() {
    refuses(CALLS, "which is a live root", |_, allocation| allocation.call_roots.fill(0..0));
    refuses(CALLS, "which is a live root", |_, allocation| allocation.root_slots[0].offset -= 8);
    // The root is dead at the second call.
    refuses(CALLS, "holds no live root", |_, allocation| allocation.call_roots.fill(0..1));
    refuses(CALLS, "holds no live root", |_, allocation| {
        allocation.root_slots.insert(1, Root { is_stackptr: false, offset: -8 });
        allocation.call_roots.iter_mut().filter(|roots| **roots == (0..1)).for_each(|roots| roots.end = 2);
    });
    refuses(CALLS, "twice", |_, allocation| {
        allocation.root_slots.insert(1, allocation.root_slots[0]);
        allocation.call_roots.iter_mut().filter(|roots| **roots == (0..1)).for_each(|roots| roots.end = 2);
    });
    refuses(CALLS, "is not aligned", |_, allocation| allocation.root_slots[0].offset -= 4);
    // The slot is listed, but holds something else.
    refuses(CALLS, "are taken from integer register 0", |_, allocation| {
        *store(allocation, Rep::I64).0 = Origin::Place(Place::Reg(Reg::int(0)));
    });
    // The `ref` comes back from a copy that the collector knows nothing of.
    refuses(CALLS, "the safepoint does not list that as a root", |_, allocation| {
        let is_load = |it: &Action| matches!(it, Action::Move { from: Origin::Place(Place::Frame(_)), .. });
        let Action::Move { from, .. } = action(allocation, is_load) else { unreachable!() };
        *from = Origin::Place(Place::Reg(Reg::int(5)));
    });
}

#[test]
fn wrong_registers_at_a_poll_are_refused() {
    refuses(GUEST, "which is a live root", |_, allocation| poll(allocation).ref_registers = 0);
    refuses(GUEST, "holds no live root", |_, allocation| poll(allocation).ref_registers = 0b11);
    refuses(GUEST, "holds no live root", |_, allocation| {
        let state = poll(allocation);
        state.stackptr_registers = std::mem::take(&mut state.ref_registers);
    });
    refuses(GUEST, "the safepoint does not keep that", |_, allocation| {
        poll(allocation).live_registers = poll(allocation).ref_registers;
    });
}

/// With a sweep for each level, this would take minutes.
#[test]
fn the_demands_of_a_deep_nest_of_loops_settle() {
    const DEPTH: usize = 2000;
    let mut source =
        String::from("import fn c @g(word) nogc\nfn c @f(%x: word, %y: f64) -> f64 {\n jump h1(%x)\n");
    for level in 1..=DEPTH {
        let (outer, inner) =
            (level - 1, if level < DEPTH { format!("h{}(%x)", level + 1) } else { format!("l{level}") });
        source += &format!(
            "h{level}(%i{level}: word):\n %c{level} = eq %i{level}, 0\n br %c{level}, l{outer}, {inner}\n"
        );
        source += &format!("l{level}:\n call @g(%i{level})\n jump h{level}(0)\n");
    }
    assert_eq!(compile(&(source + "l0:\n ret %y\n}"), None), Ok(()));
}
