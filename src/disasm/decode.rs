//! One instruction as text, from iced-x86 or yaxpeax-arm, and the names of registers.

use iced_x86::{DecoderOptions, Formatter, IntelFormatter, OpKind};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64;

use crate::Arch;

pub struct Instruction {
    pub length: u32,
    pub text: String,
    /// Whether the text has the relocation's symbol in place of an operand.
    pub names_symbol: bool,
}

pub enum Decoder {
    X86 { bits: u32, formatter: Box<IntelFormatter> },
    Arm64(a64::InstDecoder),
}

impl Decoder {
    pub fn new(arch: Arch) -> Decoder {
        let bits = match arch {
            Arch::X86_64 => 64,
            Arch::X86_32 => 32,
            Arch::Arm64 => return Decoder::Arm64(a64::InstDecoder::default()),
        };
        let mut formatter = Box::new(IntelFormatter::new());
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_space_after_operand_separator(true);
        Decoder::X86 { bits, formatter }
    }

    /// The instruction at `start`, which is inside `code`. Branch targets are offsets in `code`.
    /// `relocation` is the offset and the symbol of the next relocated field, which may be in a later one.
    pub fn decode(&mut self, code: &[u8], start: u32, relocation: Option<(u32, &str)>) -> Instruction {
        let bytes = &code[start as usize..];
        let symbol = |length: u32| relocation.filter(|&(offset, _)| offset < start + length).map(|it| it.1);
        match self {
            Decoder::X86 { bits, formatter } => {
                let decoded =
                    iced_x86::Decoder::with_ip(*bits, bytes, start.into(), DecoderOptions::NONE).decode();
                let (length, mut text) = (decoded.len() as u32, String::new());
                let is_branch = matches!(decoded.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
                match symbol(length) {
                    Some(symbol) if is_branch => {
                        formatter.format_mnemonic(&decoded, &mut text);
                        Instruction { length, text: format!("{text} {symbol}"), names_symbol: true }
                    }
                    symbol => {
                        // A field that is still zero must not look like the offset of a constant.
                        formatter.options_mut().set_rip_relative_addresses(symbol.is_some());
                        formatter.format(&decoded, &mut text);
                        Instruction { length, text, names_symbol: false }
                    }
                }
            }
            Decoder::Arm64(decoder) => {
                let length = bytes.len().min(4) as u32;
                let Ok(decoded) = decoder.decode(&mut U8Reader::new(bytes)) else {
                    return Instruction { length, text: "(bad)".into(), names_symbol: false };
                };
                let mut text = decoded.to_string();
                let distance = decoded.operands.iter().find_map(|operand| match operand {
                    a64::Operand::PCOffset(distance) => Some(distance),
                    _ => None,
                });
                // The decoder shows such an operand last, as `$` and a distance.
                if let (Some(distance), Some(place)) = (distance, text.find('$')) {
                    let target = format!("{:#x}", i64::from(start) + distance);
                    text.replace_range(place.., symbol(length).unwrap_or(&target));
                }
                Instruction { length, text, names_symbol: distance.is_some() && symbol(length).is_some() }
            }
        }
    }
}

pub fn frame_pointer(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "rbp",
        Arch::X86_32 => "ebp",
        Arch::Arm64 => "x29",
    }
}

/// The name of the integer register with a number in the instruction set.
pub fn integer_register(arch: Arch, number: u16) -> String {
    match (arch, number) {
        (Arch::X86_64, 0..8) => dwarf_register(arch, [0, 2, 1, 3, 7, 6, 4, 5][usize::from(number)]),
        _ => dwarf_register(arch, number),
    }
}

/// The name of the register with a DWARF number.
pub fn dwarf_register(arch: Arch, number: u16) -> String {
    const X86_64: [&str; 8] = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"];
    const X86_32: [&str; 9] = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip"];
    match (arch, number) {
        (Arch::X86_64, 0..8) => X86_64[usize::from(number)].into(),
        (Arch::X86_64, 16) => "rip".into(),
        (Arch::X86_64, 17..33) => format!("xmm{}", number - 17),
        (Arch::X86_32, 0..9) => X86_32[usize::from(number)].into(),
        (Arch::X86_32, 21..29) => format!("xmm{}", number - 21),
        (Arch::Arm64, 0..31) => format!("x{number}"),
        (Arch::Arm64, 31) => "sp".into(),
        (Arch::Arm64, 64..96) => format!("d{}", number - 64),
        _ => format!("r{number}"),
    }
}
