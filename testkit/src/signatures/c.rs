//! C's side of each case.

use std::collections::HashMap;

use springtail_ir::{AggregateKind, CType, CallConv, DataModel, Narrow, Type};

use super::{ARGUMENTS, Case, RESULT};

/// A C file with a caller and a callee for each case, and their table. It compiles only if every aggregate is
/// laid out as `model` says. It needs `harness.h`.
pub fn write_c(cases: &[Case], model: DataModel) -> String {
    let mut writer = Writer { out: "#include \"harness.h\"\n".into(), model, names: HashMap::new() };
    let entries: String = cases.iter().enumerate().map(|(number, case)| writer.case(number, case)).collect();
    writer.out + &format!("const struct c_side c_sides[] = {{\n{entries}{{0}}}};\n")
}

struct Writer {
    out: String,
    model: DataModel,
    names: HashMap<CType, String>,
}

impl Writer {
    /// The name of a type, which is defined first if need be.
    fn name(&mut self, ty: &CType) -> String {
        let Some(aggregate) = ty.as_aggregate() else { return ty.to_string() };
        if let Some(name) = self.names.get(ty) {
            return name.clone();
        }
        let members: Vec<String> = aggregate.members().iter().map(|member| self.name(member)).collect();
        let fields: String =
            members.iter().enumerate().map(|(index, name)| format!("{name} m{index}; ")).collect();
        let (name, layout) = (format!("t{}", self.names.len()), ty.layout(self.model));
        self.out += &match aggregate.kind() {
            AggregateKind::Struct => format!("typedef struct {{ {fields}}} {name};\n"),
            AggregateKind::Union => format!("typedef union {{ {fields}}} {name};\n"),
            AggregateKind::Array(length) => format!("typedef {} {name}[{length}];\n", members[0]),
        };
        self.out += &format!("LAYOUT({name}, {}, {});", layout.size, layout.align);
        for (index, offset) in layout.offsets.iter().enumerate() {
            self.out += &format!(" OFFSET({name}, m{index}, {offset});");
        }
        self.out.push('\n');
        self.names.insert(ty.clone(), name.clone());
        name
    }

    /// What the harness must know of a value: see `struct c_side`.
    fn shape(&self, ty: &CType) -> String {
        if let Some(narrow) = ty.as_narrow() {
            let position = Narrow::ALL.iter().position(|&other| other == narrow).expect("they are all there");
            return ["b", "B", "h", "H"][position].into();
        }
        let mut bytes = vec!['.'; ty.size(self.model) as usize];
        ty.for_each_scalar(self.model, |offset, scalar| {
            let own = &mut bytes[offset as usize..][..scalar.size(self.model) as usize];
            own.iter_mut().filter(|byte| **byte == '.').for_each(|byte| *byte = 'x');
            if let (CType::Value(Type::F32 | Type::F64), [.., top]) = (scalar, own) {
                *top = 'f';
            }
        });
        bytes.into_iter().collect()
    }

    /// Writes the two functions, and gives their entry in the table.
    fn case(&mut self, number: usize, case: &Case) -> String {
        let (types, is_variadic) = (case.types(), case.signature.variadic);
        // For each value: its type in the call, and in `seen`.
        let mut describe = |ty: &CType, is_promoted: bool| match ty.as_narrow() {
            Some(_) if case.widens || is_promoted => ("i32".to_owned(), "i32".to_owned()),
            Some(_) => (self.name(ty), "i32".to_owned()),
            None => (self.name(ty), self.name(ty)),
        };
        let result = types.result.as_ref().map(|ty| describe(ty, false));
        let params: Vec<_> =
            types.params.iter().enumerate().map(|(index, ty)| describe(ty, index >= types.fixed)).collect();
        let params = || (ARGUMENTS..).zip(&params);

        let mut list: Vec<String> =
            params().take(types.fixed).map(|(place, (ty, _))| format!("{ty} v{place}")).collect();
        list.extend(is_variadic.then(|| "...".into()));
        let list = if list.is_empty() { "void".into() } else { list.join(", ") };
        let conv = if case.signature.conv == CallConv::Stdcall { " STDCALL" } else { "" };
        let returned = result.as_ref().map_or("void", |result| &result.0);

        let out = &mut self.out;
        *out += &format!("{returned}{conv} c_callee{number}({list}) {{\n");
        if is_variadic {
            *out += &format!("va_list rest; va_start(rest, v{});\n", ARGUMENTS + types.fixed - 1);
        }
        for ((place, (ty, shown)), original) in params().zip(&types.params) {
            if place >= ARGUMENTS + types.fixed {
                *out += &format!("{ty} v{place} = va_arg(rest, {ty}); ");
            }
            *out += &format!("SEEN({shown}, {place}) = v{place};\n");
            if original.as_aggregate().is_some() && case.reads_late {
                *out += &format!("spoil(&v{place}, sizeof v{place});\n");
            }
        }
        if result.is_some() {
            *out += &format!("return GIVEN({returned}, {RESULT});\n");
        }
        *out += "}\n";

        let mut caller = "0".to_owned();
        if !is_variadic {
            caller = format!("c_caller{number}");
            let args: Vec<String> =
                params().map(|(place, (ty, _))| format!("GIVEN({ty}, {place})")).collect();
            let keep =
                result.as_ref().map_or(String::new(), |(_, shown)| format!("SEEN({shown}, {RESULT}) = "));
            *out += &format!("static void {caller}(__typeof__(c_callee{number}) *callee) {{\n");
            *out += &format!("{keep}callee({});\n}}\n", args.join(", "));
        }

        let mut shapes = vec![types.result.as_ref().map_or(String::new(), |ty| self.shape(ty))];
        shapes.push("x".repeat(8 * case.kept.iter().sum::<usize>()));
        shapes.extend(types.params.iter().map(|ty| self.shape(ty)));
        format!("{{\"{},\", {caller}, c_callee{number}}},\n", shapes.join(","))
    }
}
