//! A target with a few registers, whose instructions take no bytes.

use springtail_ir::{CallConv, DataModel, Value, WordSize};

use crate::*;

/// An allocatable register that small functions leave alone.
pub const SPARE: Reg = Reg::int(7);

const fn convention(preserved: RegSet) -> Convention {
    const REGISTERS: [&[Reg]; 2] = [&[Reg::int(0), Reg::int(1)], &[Reg::float(0)]];
    let callee = Reg::int(2);
    Convention {
        arguments: REGISTERS,
        is_positional: false,
        shadow_bytes: 0,
        results: REGISTERS,
        preserved,
        callee,
    }
}

const PRESERVED: RegSet = RegSet::span(Reg::int(4), Reg::int(5));

static MACHINE: Machine = Machine {
    system: System::Linux,
    word: WordSize::Bits64,
    allocatable: RegSet::span(Reg::int(0), SPARE).union(RegSet::span(Reg::float(0), Reg::float(2))),
    float_scratch: Reg::float(3),
    c: convention(PRESERVED),
    c_abi: CAbi {
        model: DataModel::natural(WordSize::Bits64),
        classify: |_, _| Passing::Memory,
        shortage: Shortage::LeaveRegisters,
        result_address: ResultAddress::First,
        variadic_floats_are_integers: false,
        aligns_stack: true,
        has_stdcall: false,
    },
    tail: convention(PRESERVED),
    guest: Some(GuestRegisters { convention: convention(RegSet::EMPTY), pinned: &[], least_frame: 8 }),
    save_align: 8,
    saved_float_bytes: 8,
    frameless_leaves: true,
};

#[derive(Clone, Copy, Debug)]
pub struct Toy;

impl Select for Toy {
    type Form = ();

    fn machine(&self) -> &'static Machine {
        &MACHINE
    }

    /// Any result, the operands, and a temporary.
    fn select(&self, selector: &mut Selector<'_, Self>, value: Value) {
        let inst = selector.inst(value);
        inst.ty.into_iter().for_each(|_| selector.add(Operand::def(value)));
        inst.args.into_iter().filter_map(Value::present).for_each(|arg| selector.add(Operand::read(arg)));
        selector.node((), [Operand::temp(RegClass::Int)]);
    }

    fn select_branch(&self, selector: &mut Selector<'_, Self>, condition: Value) {
        selector.add(Operand::read(condition));
    }
}

impl Spans for Toy {
    fn size(self, _: i64) -> u8 {
        unreachable!("nothing refers to a label")
    }
    fn write(self, _: u8, _: i64, _: &mut Vec<u8>) {}
}

impl Emit for Toy {
    type Span = Toy;

    fn call(&mut self, code: &mut Code<Toy>, _: &CallSite, returned: Label) {
        code.bind(returned);
    }
    fn guest(&mut self, code: &mut Code<Toy>, step: GuestStep) {
        if let GuestStep::CallStub { returned, .. } = step {
            code.bind(returned);
        }
    }
    fn guard_jump(&self, _: i32) -> Option<Patch> {
        None
    }
    fn prologue(&mut self, _: &mut Code<Toy>) {}
    fn form(&mut self, _: &mut Code<Toy>, (): (), _: Operands) {}
    fn branch(&mut self, _: &mut Code<Toy>, (): (), _: Operands, _: bool, _: Label) {}
    fn jump(&mut self, _: &mut Code<Toy>, _: Label) {}
    fn guard(&mut self, code: &mut Code<Toy>, site: Label) {
        code.bind(site);
    }
    fn mov(&mut self, _: &mut Code<Toy>, _: Rep, _: Place, _: Source) {}
    fn swap(&mut self, _: &mut Code<Toy>, _: Reg, _: Reg) {}
    fn case(&mut self, _: &mut Code<Toy>, _: Rep, _: [Reg; 3], _: CaseTest, _: Label) {}
    fn jump_table(&mut self, _: &mut Code<Toy>, _: Rep, _: [Reg; 3], _: i64, _: &[Label], _: Label) {}
    fn record_exit(&mut self, _: &mut Code<Toy>, _: i32, _: Reg, _: Label) {}
    fn tail_call(&mut self, _: &mut Code<Toy>, _: &CallSite) {}
    fn ret(&mut self, _: &mut Code<Toy>, _: CallConv, _: Option<Rep>) {}
    fn trap(&mut self, _: &mut Code<Toy>) {}
    fn data(&mut self, _: &mut Code<Toy>) {}
}

#[test]
fn a_guard_whose_jump_would_not_reach_is_refused() {
    let source = "writable data @g = i32 0\nfn c @f() {\n guard @g, a, b\na:\n ret\nb:\n trap 1\n}";
    let error = super::compile(source, None).unwrap_err();
    assert_eq!(error, "in @f: a guard's target is 0 bytes away, which no one jump reaches");
}
