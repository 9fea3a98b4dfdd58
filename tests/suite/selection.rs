//! The x86-64 code has the forms that make it small and fast, and every target's listing is complete.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use springtail::ir::text;
use springtail::{Options, Target, disassemble};
use springtail_testkit::tools::Machine;

use crate::machine_code;

struct Compiled {
    instructions: Vec<Instruction>,
    /// The bytes after the instructions.
    table_size: usize,
    listing: String,
}

/// Compiles the one function of `source` for x86-64.
fn compile(source: &str) -> Compiled {
    let (module, target) = (text::parse(source, "test.sir").unwrap(), machine_code::target(Machine::X86_64));
    let (_, compiled) = machine_code::compile(&target, &module).pop_first().unwrap();
    let (code, tables) = compiled.bytes.split_at(compiled.code_size as usize);
    Compiled {
        instructions: Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect(),
        table_size: tables.len(),
        listing: disassemble(&module, &target, Options::default()).unwrap(),
    }
}

impl Compiled {
    fn count(&self, is_counted: impl Fn(&Instruction) -> bool) -> usize {
        self.instructions.iter().filter(|instruction| is_counted(instruction)).count()
    }

    /// The place of the only instruction that passes a test.
    #[track_caller]
    fn only(&self, is_wanted: impl Fn(&Instruction) -> bool) -> usize {
        assert_eq!(self.count(&is_wanted), 1, "\n{}", self.listing);
        self.instructions.iter().position(is_wanted).unwrap()
    }

    /// Checks that the only conditional jump tests the flags of the instruction before it.
    #[track_caller]
    fn assert_fused(&self, first: Mnemonic, jumps: [Mnemonic; 2]) {
        let place = self.only(is_conditional_jump);
        let [before, jump] = [place - 1, place].map(|place| self.instructions[place].mnemonic());
        assert!(before == first && jumps.contains(&jump), "\n{}", self.listing);
        assert_eq!(self.count(|instruction| instruction.rflags_read() != 0), 1, "\n{}", self.listing);
    }
}

fn is_conditional_jump(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::ConditionalBranch
}

fn branch_on(ty: &str, test: &str) -> Compiled {
    compile(&format!(
        "fn c @f(%x: {ty}, %y: {ty}) -> i32 {{
        entry:
            %test = {test}
            br %test, yes, no
        yes:
            ret 5
        no:
            ret 7
        }}"
    ))
}

#[test]
fn a_comparison_fuses_with_its_branch() {
    branch_on("i32", "slt %x, %y").assert_fused(Mnemonic::Cmp, [Mnemonic::Jl, Mnemonic::Jge]);
    branch_on("i64", "ugt %x, 100").assert_fused(Mnemonic::Cmp, [Mnemonic::Ja, Mnemonic::Jbe]);
    branch_on("word", "eq %x, 0").assert_fused(Mnemonic::Test, [Mnemonic::Je, Mnemonic::Jne]);
    branch_on("f64", "gt %x, %y").assert_fused(Mnemonic::Ucomisd, [Mnemonic::Ja, Mnemonic::Jbe]);
}

#[test]
fn an_overflow_check_is_the_operation_and_one_jump() {
    use Mnemonic::*;
    for (op, first, jump) in [("sadd", Add, Jo), ("ssub", Sub, Jo), ("smul", Imul, Jo), ("uadd", Add, Jb)] {
        let compiled = compile(&format!(
            "fn c @f(%x: i64, %y: i64) -> i64 {{
            entry:
                %result, %overflowed = {op}_overflow %x, %y
                br %overflowed, fail, done
            cold fail:
                trap overflow
            done:
                ret %result
            }}"
        ));
        compiled.assert_fused(first, [jump; 2]);
    }
}

#[test]
fn an_address_is_one_operand() {
    let compiled = compile(
        "fn c @f(%base: word, %index: word) {
        entry:
            %x: i64 = load [%base + %index * 8 + 24]
            store [%base + %index * 4 - 1000], %x
            ret
        }",
    );
    for (scale, offset, position) in [(8, 24, 1), (4, -1000, 0)] {
        compiled.only(|it| {
            let address = (it.memory_base(), it.memory_index(), it.memory_index_scale());
            it.op_kind(position) == OpKind::Memory
                && address == (Register::RDI, Register::RSI, scale)
                && it.memory_displacement64() as i64 == offset
        });
    }
    assert_eq!(compiled.instructions.len(), 3, "two moves and a return:\n{}", compiled.listing);
}

fn switch(values: impl Iterator<Item = i64> + Clone) -> Compiled {
    let cases: String = values.clone().map(|value| format!(", {value}: case{value}")).collect();
    let blocks: String = values.map(|value| format!("case{value}:\n ret {}\n", value % 97)).collect();
    compile(&format!(
        "fn c @f(%x: i32) -> i32 {{\nentry:\n switch %x, other{cases}\n{blocks}other:\n ret -1\n}}"
    ))
}

#[test]
fn a_dense_switch_is_a_jump_table_and_a_sparse_one_is_not() {
    let is_indirect = |instruction: &Instruction| instruction.flow_control() == FlowControl::IndirectBranch;
    let dense = switch(10..30);
    assert!(dense.only(is_conditional_jump) < dense.only(is_indirect), "\n{}", dense.listing);
    assert!(dense.table_size >= 20, "\n{}", dense.listing);

    let sparse = switch((0..20).map(|step| step * 100_000));
    assert_eq!((sparse.count(is_indirect), sparse.table_size), (0, 0), "\n{}", sparse.listing);
}

#[test]
fn a_cold_block_goes_out_of_line() {
    let is_call_after_return = |mark: &str| {
        let compiled = compile(&format!(
            "import fn c @rare()
            fn c @f(%x: i32) -> i32 {{
            entry:
                br %x, slow, done
            {mark} slow:
                call @rare()
                jump done
            done:
                ret 1
            }}"
        ));
        let first = |wanted| compiled.instructions.iter().position(|it| it.mnemonic() == wanted).unwrap();
        first(Mnemonic::Call) > first(Mnemonic::Ret)
    };
    assert!(is_call_after_return("cold"));
    assert!(!is_call_after_return(""));
}

#[test]
fn a_jump_is_short_exactly_when_it_can_be() {
    let mut lengths = Vec::new();
    for stores in 20..60 {
        let body: String = (0..stores).map(|offset| format!("store [%p + {offset}], %n\n")).collect();
        let compiled = compile(&format!(
            "fn c @f(%p: word, %count: i32) {{
            entry:
                br %count, again(%count), done
            again(%n: i32):
                {body}
                %rest = sub %n, 1
                br %rest, again(%rest), done
            done:
                ret
            }}"
        ));
        for jump in compiled.instructions.iter().filter(|it| it.op0_kind() == OpKind::NearBranch64) {
            // The distance that the two-byte form would hold. A forward target would move with it.
            let target = jump.near_branch_target() as i64;
            let distance =
                target - if target > jump.ip() as i64 { jump.next_ip() } else { jump.ip() + 2 } as i64;
            assert_eq!(
                jump.len() == 2,
                i8::try_from(distance).is_ok(),
                "at {:#x}:\n{}",
                jump.ip(),
                compiled.listing
            );
            lengths.push(jump.len());
        }
    }
    assert!(lengths.contains(&2) && lengths.contains(&6), "the loop grows past the short range");
}

#[test]
fn a_listing_shows_the_ir_roots_traps_symbols_and_unwinding_on_every_target() {
    let source = "
        import fn c @collect()
        fn tail @f(%object: ref, %ok: i32) -> ref {
        entry:
            call @collect()
            %is_small = ult %ok, 10
            br %is_small, done, fail
        done:
            ret %object
        fail:
            trap bad_call
        }";
    let module = text::parse(source, "test.sir").unwrap();
    for target in Target::all() {
        let listing = disassemble(&module, &target, Options::default()).unwrap();
        let parts = [
            "fn tail @f",
            "entry(%object: ref, %ok: i32):",
            "%is_small = ult %ok, 10\n    br %is_small",
            "ret %object",
            "got(@collect)",
            "roots: [",
            "trap: bad indirect call",
            "cfa = ",
        ];
        for part in parts {
            assert!(listing.contains(part), "{target} lacks `{part}`:\n{listing}");
        }
        assert!(!listing.contains("(bad)"), "{target}:\n{listing}");
    }
}

/// Ten values, one after another, are each carried across many blocks and a call to a single use.
fn far_carried_values(parameter: &str, loops_back: bool) -> String {
    let mut source =
        format!("writable data @p = zero 8\nimport fn c @g()\nfn tail @f({parameter}) {{\n jump b0_0\n");
    for value in 0..10 {
        source += &format!("b{value}_0:\n %v{value}: f64 = load [@p]\n jump b{value}_1\n");
        source.extend((1..40).map(|block| format!("b{value}_{block}:\n jump b{value}_{}\n", block + 1)));
        source += &format!("b{value}_40:\n call @g()\n store [@p], %v{value}\n jump b{}_0\n", value + 1);
    }
    let end =
        if loops_back { "%again: i32 = load [@p]\n br %again, b8_20, done\ndone:\n ret" } else { "ret" };
    source + &format!("b10_0:\n {end}\n}}\n")
}

#[test]
fn far_carried_values_share_a_slot_unless_a_loop_keeps_one_alive() {
    // A `ref` makes liveness exact.
    for (parameter, loops_back, slots) in
        [("", false, 1), ("", true, 2), ("%r: ref", false, 1), ("%r: ref", true, 2)]
    {
        let compiled = compile(&far_carried_values(parameter, loops_back));
        let in_frame =
            compiled.instructions.iter().filter(|instruction| instruction.memory_base() == Register::RBP);
        let offsets: std::collections::BTreeSet<u64> =
            in_frame.map(Instruction::memory_displacement64).collect();
        assert_eq!(offsets.len(), slots, "\n{}", compiled.listing);
    }
}
