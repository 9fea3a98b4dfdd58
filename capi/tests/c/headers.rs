//! Holds the headers against the libraries.
//!
//! The Rust sources are read as text, and each function's type and each constant is restated in C, for the C compiler
//! to compare with what the headers say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use springtail::guest::{Outcome, Scope};
use springtail::ir::{
    AccessFlags, AtomicOp, BinaryOp, CallConv, Condition, ConvertOp, Narrow, OverflowOp, Role, TrapCode,
    Type, UnaryOp,
};
use springtail_abi::MAIN_COUNTS_POLLS;
use springtail_testkit::tools::{Toolchain, find, run};

use crate::{ROOT, built, includes, platform, program};

/// Only the `main` that an object gets calls this.
const UNDECLARED: &str = "springtail_main";

/// The last of each run of constants that the headers number in order. Programs have these numbers built in, so a new
/// constant goes after its run.
const RELEASED: &[(&str, u32)] = &[
    ("KILLED", 3),
    ("INSPECT_ROOTS", 2),
    ("ERROR_LAZY", 10),
    ("HEAP_VERIFY", 10),
    ("ANSWER", 114),
    ("TASK_DISCARDED", 2),
    ("ENDED", 5),
    ("OPTION_CHECK_ALLOCATION", 212),
    ("ROLE_COPY", 5),
    ("STACKPTR", 7),
    ("U16", 0x13),
    ("GUEST", 0x23),
    ("EXPORT", 0x34),
    ("NEAREST", 0x10f),
    ("COPYSIGN", 0x214),
    ("UMUL_OVERFLOW", 0x305),
    ("GE", 0x40d),
    ("IMMBITS", 0x50d),
    ("ATOMIC_SWAP", 0x605),
];

/// Each file's text, with no comments.
fn sources(folder: &Path) -> Vec<String> {
    let read = |path: &Path| {
        let text = fs::read_to_string(path).unwrap();
        text.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n")
    };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![read(&path)] }).collect()
}

/// Splits at the commas outside brackets, up to the first bracket that closes, and gives what follows that.
fn list(text: &str) -> (Vec<&str>, &str) {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in text.char_indices() {
        match c {
            ',' | ')' if depth == 0 => {
                items.extend(Some(text[start..at].trim()).filter(|item| !item.is_empty()));
                start = at + 1;
                if c == ')' {
                    break;
                }
            }
            '(' | '<' | '[' => depth += 1,
            ')' | '>' | ']' if !text[..at].ends_with('-') => depth -= 1,
            _ => {}
        }
    }
    (items, &text[start..])
}

/// The right sides of the sources' `type` items.
struct Aliases<'a>(BTreeMap<&'a str, &'a str>);

impl Aliases<'_> {
    fn function(&self, params: &[&str], result: Option<&str>) -> String {
        let params: Vec<_> = params.iter().map(|param| self.c_type(param)).collect();
        let params = if params.is_empty() { "void".into() } else { params.join(", ") };
        format!("__typeof__({} ({params}))", result.map_or("void".into(), |result| self.c_type(result)))
    }

    fn c_type(&self, rust: &str) -> String {
        let rust = rust.trim().trim_start_matches("unsafe ").trim_end_matches("<'_>");
        let inside = |prefix: &str, suffix: &str| rust.strip_prefix(prefix)?.strip_suffix(suffix);
        let any = |forms: &[(&str, &str)]| forms.iter().find_map(|(prefix, suffix)| inside(prefix, suffix));
        if let Some(pointer) = inside("Option<", ">").or(self.0.get(rust).copied()) {
            self.c_type(pointer)
        } else if let Some(to) =
            any(&[("&mut [", "; 2]"), ("&mut ", ""), ("*mut ", ""), ("Box<", ">"), ("Output<", ">")])
        {
            format!("{} *", self.c_type(to))
        } else if let Some(to) = any(&[("&", ""), ("*const ", ""), ("Array<", ">")]) {
            format!("{} const *", self.c_type(to))
        } else if let Some((params, rest)) = inside("extern \"C\" fn(", "").map(list) {
            format!("{} *", self.function(&params, rest.trim().strip_prefix("->")))
        } else {
            match rust {
                "usize" | "Name" | "Handle" => "uintptr_t".into(),
                "isize" => "intptr_t".into(),
                // The runtime has only the addresses of code, guards and tables as bytes.
                "u8" => "void".into(),
                "i32" | "i64" => format!("int{}_t", &rust[1..]),
                "u32" | "u64" => format!("uint{}_t", &rust[1..]),
                "f64" => "double".into(),
                "bool" | "c_void" | "c_char" | "c_int" => rust.trim_start_matches("c_").into(),
                "Text" => "char const *".into(),
                "Data" => "void *".into(),
                object => format!("springtail_{}", object.to_lowercase()),
            }
        }
    }

    /// The C type of each function that a file exports.
    fn functions(&self, file: &str) -> Vec<(String, String)> {
        let function = |(at, _)| {
            let (name, rest) = file[at + 3..].split_once('(').unwrap();
            let (params, rest) = list(rest);
            let types =
                params.iter().map(|param| param.split_once(':').map_or("&mut Builder", |parts| parts.1));
            let mut types: Vec<_> = types.collect();
            let mut result = rest.split('{').next().unwrap().trim().strip_prefix("->");
            let within = file[..at].lines().rfind(|line| !line.is_empty() && !line.starts_with(' '));
            if within == Some("fallible! {") {
                types.push("*mut *mut Error");
                result.get_or_insert("bool");
            }
            (name.to_owned(), self.function(&types, result))
        };
        file.match_indices("fn springtail_").map(function).collect()
    }
}

/// The constants that come from the tables of the IR and the runtime, as C expressions.
fn tabled() -> Vec<(String, String)> {
    macro_rules! names {
        ($($family:ident),*) => { [$($family::ALL.iter().map(|member| member.name()).collect::<Vec<_>>()),*] };
    }
    let families = names!(Type, CallConv, UnaryOp, BinaryOp, OverflowOp, Condition, ConvertOp, AtomicOp);
    let [narrow, roles] = names!(Narrow, Role);
    let marks: Vec<_> = AccessFlags::NAMED.iter().map(|mark| mark.1).collect();
    let mut all = Vec::new();
    let mut number = |prefix: &str, names: &[&str], operator: &str| {
        for (index, name) in names.iter().enumerate() {
            all.push((
                format!("{prefix}{name}"),
                format!("SPRINGTAIL_{prefix}{} {operator} {index}", names[0]),
            ));
        }
    };
    families.iter().for_each(|family| number("", family, "+"));
    number("", &narrow[..4], "+");
    number("as_", &narrow, "<<");
    number("", &marks, "<<");

    let mut set = |name: &str, value: i64| all.push((name.into(), value.to_string()));
    roles.iter().zip(0..).for_each(|(role, index)| set(&format!("role_{role}"), index));
    TrapCode::BUILT_IN.iter().for_each(|(code, name, _)| set(name, code.exception_code()));
    set("user_trap(7)", TrapCode::User(7).exception_code());
    set("returned", Outcome::Returned { word: 0, value: 0 }.status().into());
    set("threw", Outcome::Threw { code: 0, value: 0 }.status().into());
    set("halted", Outcome::Halted { status: 0 }.status().into());
    set("killed", Outcome::Killed.status().into());
    set("all_roots", Scope::All as i64);
    set("changed_roots", Scope::Changed as i64);
    set("inspect_roots", Scope::Inspect as i64);
    set("counted_polls", MAIN_COUNTS_POLLS.into());
    all.into_iter().map(|(name, value)| (name.to_uppercase(), value.to_uppercase())).collect()
}

/// The constants that a file of the interface defines.
fn constants(file: &str) -> impl Iterator<Item = (String, String)> {
    file.lines().filter(|line| !line.starts_with(' ')).filter_map(|line| {
        let (name, rest) = line.split_once("const ")?.1.split_once(": ")?;
        let value = rest.split_once(" = ")?.1.strip_suffix(';')?;
        match name {
            "WORDS_SHIFT" => Some(("WORDS(-3)".into(), format!("-3 * (1LL << {value})"))),
            "CLASS_SHIFT" => Some(("ALIAS(255)".into(), format!("255U << {value}"))),
            "STAMPS" => None,
            _ => value.starts_with(|c: char| c.is_ascii_digit()).then(|| (name.into(), value.into())),
        }
    })
}

fn words<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.match_indices(prefix)
        .map(move |(at, _)| text[at..].split_at(text[at..].find(|c| !is_part(c)).unwrap()))
}

#[test]
fn the_headers_agree_with_the_library() {
    let Some(toolchain) = Toolchain::new(platform()) else { return };
    let [capi, own, runtime] =
        ["capi", "staticlib", "runtime"].map(|it| sources(&Path::new(ROOT).join(it).join("src")));
    let interface = || capi.iter().chain(&own);
    let aliases = interface().flat_map(|file| file.lines()).filter_map(|line| {
        let (name, meaning) = line.split_once("type ")?.1.strip_suffix(';')?.split_once(" = ")?;
        meaning.starts_with("extern").then_some((name, meaning))
    });
    let aliases = Aliases(aliases.collect());
    let mut functions: BTreeMap<_, _> =
        interface().chain(&runtime).flat_map(|file| aliases.functions(file)).collect();
    functions.remove(UNDECLARED);
    let constants: Vec<_> = interface().flat_map(|file| constants(file)).chain(tabled()).collect();

    let compile = |name: &str, text: &str, stage: &str| {
        let source = toolchain.write(name, format!("#include <springtail.h>\n{text}"));
        run(toolchain.c().args(includes()).arg(stage).arg(source))
    };
    let types =
        functions.iter().map(|(name, ty)| format!("__builtin_types_compatible_p(__typeof__({name}), {ty})"));
    let claims = types.chain(constants.iter().map(|(name, value)| format!("SPRINGTAIL_{name} == ({value})")));
    let claims = claims.chain(RELEASED.iter().map(|(name, value)| format!("SPRINGTAIL_{name} == {value}")));
    compile(
        "claims.c",
        &claims.map(|it| format!("_Static_assert({it}, \"\");\n")).collect::<String>(),
        "-fsyntax-only",
    );

    // The headers have nothing more. A typedef of a function's type declares no function.
    let header = compile("empty.c", "", "-E");
    let declarations = header.split(';').filter(|declaration| !declaration.contains("typedef"));
    let declared =
        declarations.flat_map(|it| words(it, "springtail_")).filter(|word| word.1.starts_with('('));
    let declared: BTreeSet<_> = declared.map(|word| word.0).collect();
    let extra = |names: BTreeSet<&str>, known: BTreeSet<&str>| -> Vec<String> {
        names.symmetric_difference(&known).map(|name| name.to_string()).collect()
    };
    assert_eq!(extra(declared.clone(), functions.keys().map(String::as_str).collect()), [""; 0]);
    let enumerated = words(&header, "SPRINGTAIL_").map(|word| &word.0["SPRINGTAIL_".len()..]).collect();
    let known = constants.iter().map(|entry| &*entry.0).filter(|name| !name.contains('(')).collect();
    assert_eq!(extra(enumerated, known), [""; 0]);

    // Each function of the interface's own is called by a test.
    let programs =
        sources(Path::new(&program(""))).concat() + include_str!("../../../examples/c_interface/trees.c");
    let called: BTreeSet<_> = words(&programs, "springtail_").map(|word| word.0).collect();
    let own = interface().flat_map(|file| aliases.functions(file)).map(|function| function.0);
    assert_eq!(own.filter(|name| !called.contains(&**name)).collect::<Vec<_>>(), [""; 0]);

    let Some(nm) = find("llvm-nm") else { return };
    let (library, flags) = match platform().is_windows() {
        true => ("libspringtail_c.dll.a", "-jg"),
        false => ("libspringtail_c.so", "-jD"),
    };
    let symbols = run(Command::new(nm).args([flags, "--defined-only"]).arg(built().join(library)));
    let exported = symbols.lines().map(|name| name.trim_start_matches('_'));
    let exported = exported.filter(|&name| name.starts_with("springtail_") && name != UNDECLARED);
    assert_eq!(extra(exported.filter(|name| !name.contains("dll")).collect(), declared), [""; 0]);
}
