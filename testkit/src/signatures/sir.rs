//! The IR's side of each case.

use springtail_ir::{CType, DataModel, Signature};

use super::{ARGUMENTS, Case, KEPT, RESULT};

const HEADER: &str = "
import data @given
import data @seen
import fn c @note_stack()
import fn c @run_cases(word, word) -> i32

export fn c @run(%host: word) -> i32 {
    %failures = call @run_cases(%host, @sides)
    ret %failures
}
";

/// A module with a caller and a callee for each case. Its `@run` runs them all.
pub fn write_sir(cases: &[Case], model: DataModel) -> String {
    let mut out = String::from(HEADER);
    let mut sides = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        let mut writer = Writer { out: &mut out, case, model };
        writer.caller(number);
        sides.push(format!("@caller{number}"));
        if case.signature.variadic {
            sides.push("word 0".into());
        } else {
            writer.callee(number);
            sides.push(format!("@callee{number}"));
        }
    }
    out + &format!("\ndata @sides = {}\n", sides.join(", "))
}

/// A case's signature from its `(` on. Named parameters are `%v` and their place in `given`.
pub(super) fn signature(case: &Case, has_names: bool) -> String {
    let types = case.types();
    let name = |place: usize| if has_names { format!("%v{place}: ") } else { String::new() };
    let mut params: Vec<String> =
        (ARGUMENTS..).zip(&types.params).map(|(place, ty)| name(place) + &ty.to_string()).collect();
    if case.signature.variadic {
        params.insert(types.fixed, "...".into());
    }
    let mut arrow = String::new();
    match (types.aggregate_result(), &types.result) {
        (Some(ty), _) => params.insert(0, format!("{}result {ty}", name(RESULT))),
        (None, Some(ty)) => arrow = format!(" -> {ty}"),
        (None, None) => {}
    }
    format!("({}){arrow}", params.join(", "))
}

struct Writer<'a> {
    out: &'a mut String,
    case: &'a Case,
    model: DataModel,
}

impl Writer<'_> {
    fn line(&mut self, text: impl AsRef<str>) {
        self.out.extend([text.as_ref(), "\n"]);
    }

    /// Reads an entry of `given` or `seen`, and gives its name.
    fn pointer(&mut self, table: &str, place: usize) -> String {
        self.line(format!("%{table}{place}: word = load [@{table} + {place}w]"));
        format!("%{table}{place}")
    }

    /// Gives the value that stands for what is given in a place. A narrow integer has junk above it.
    fn read(&mut self, place: usize, ty: &CType) -> String {
        let pointer = self.pointer("given", place);
        if ty.as_aggregate().is_some() {
            return pointer;
        }
        self.line(format!("%read{place}: {} = load [{pointer}]", ty.value_type()));
        format!("%read{place}")
    }

    /// Shows the harness `%v{place}`. Then it spoils an aggregate, which its caller must not notice.
    fn show(&mut self, place: usize, ty: &CType) {
        let (pointer, size) = (self.pointer("seen", place), ty.size(self.model));
        self.line(match ty.as_aggregate() {
            Some(_) => format!("copy [{pointer}], [%v{place}], {size}\nfill [%v{place}], 0x55, {size}"),
            None => format!("store [{pointer}], %v{place}"),
        });
    }

    fn kept_types(&self) -> impl Iterator<Item = (usize, &'static str)> + use<> {
        let [integers, floats] = self.case.kept;
        std::iter::repeat_n("i64", integers).chain(std::iter::repeat_n("f64", floats)).enumerate()
    }

    fn load_kept(&mut self) {
        let pointer = self.pointer("given", KEPT);
        for (index, ty) in self.kept_types() {
            self.line(format!("%kept{index}: {ty} = load [{pointer} + {}]", 8 * index));
        }
    }

    fn store_kept(&mut self) {
        let pointer = self.pointer("seen", KEPT);
        for (index, _) in self.kept_types() {
            self.line(format!("store [{pointer} + {}], %kept{index}", 8 * index));
        }
    }

    fn caller(&mut self, number: usize) {
        let Case { signature: Signature { conv, results, .. }, is_direct, discarded, .. } = self.case;
        let (types, conv, signature) = (self.case.types(), conv.name(), signature(self.case, false));
        self.line(format!("\nimport fn {conv} @c_callee{number}{signature}"));
        self.line(format!("fn c @caller{number}(%callee: word) {{"));
        self.load_kept();
        self.line("call @note_stack()");
        let mut args = Vec::from_iter(types.aggregate_result().map(|_| self.pointer("seen", RESULT)));
        args.extend((ARGUMENTS..).zip(&types.params).map(|(place, ty)| self.read(place, ty)));
        let call = match is_direct {
            true => format!("call @c_callee{number}({})", args.join(", ")),
            false => format!("call %callee({}) as {conv}{signature}", args.join(", ")),
        };
        (0..*discarded).for_each(|_| self.line(&call));
        match types.result.filter(|_| !results.is_empty()) {
            Some(ty) => {
                self.line(format!("%v{RESULT} = {call}"));
                self.show(RESULT, &ty);
            }
            None => self.line(call),
        }
        self.line("call @note_stack()");
        self.store_kept();
        self.line("ret\n}");
    }

    fn callee(&mut self, number: usize) {
        let (types, conv) = (self.case.types(), self.case.signature.conv.name());
        self.line(format!("fn {conv} @callee{number}{} {{", signature(self.case, true)));
        self.load_kept();
        if self.case.reads_late {
            self.line("call @note_stack()");
        }
        (ARGUMENTS..).zip(&types.params).for_each(|(place, ty)| self.show(place, ty));
        if self.case.kept != [0; 2] {
            self.line("call @note_stack()");
        }
        self.store_kept();
        let mut result = types.result.as_ref().map(|ty| self.read(RESULT, ty)).unwrap_or_default();
        if let Some(ty) = types.aggregate_result() {
            let given = std::mem::take(&mut result);
            self.line(format!("copy [%v{RESULT}], [{given}], {}", ty.size(self.model)));
        }
        self.line(format!("ret {result}\n}}"));
    }
}
