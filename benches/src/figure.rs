//! One quantity, for each program and side, and the tables that show it. Less is always better.

use springtail_benches::table;

use crate::side::Side;
use crate::workload::Program;

#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    CompileTime,
    RunTime,
    CodeSize,
    PeakMemory,
}

pub struct Figure {
    pub quantity: Quantity,
    pub arch: &'static str,
    /// Seconds or bytes. Every program here has a value for Cranelift.
    pub values: Vec<(Program, Side, f64)>,
}

/// What a line of a table or a group of bars stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Program(Program),
    /// The geometric mean of the naive programs, or of the real ones.
    Mean {
        naive: bool,
    },
}

impl Line {
    pub fn label(self) -> String {
        match self {
            Line::Program(program) => program.to_string(),
            Line::Mean { naive: false } => "mean, real".into(),
            Line::Mean { naive: true } => "mean, naive".into(),
        }
    }
}

impl Figure {
    pub fn title(&self) -> String {
        format!(
            "{} {}",
            self.arch,
            ["compile time", "run time", "code size", "peak memory"][self.quantity as usize]
        )
    }

    /// The sides that have a value, but for Cranelift, which all are compared with.
    pub fn sides(&self) -> Vec<Side> {
        let sides = [Side::O0, Side::O2, Side::Inlining, Side::Clang].into_iter();
        sides.filter(|&side| self.values.iter().any(|value| value.1 == side)).collect()
    }

    /// The real programs and their mean, then the naive ones and theirs.
    pub fn lines(&self) -> Vec<Line> {
        let kind = |naive| {
            let mean = self.programs(naive).next().map(|_| Line::Mean { naive });
            self.programs(naive).map(Line::Program).chain(mean)
        };
        kind(false).chain(kind(true)).collect()
    }

    /// A side's value over Cranelift's.
    pub fn ratio(&self, line: Line, side: Side) -> Option<f64> {
        match line {
            Line::Program(program) => {
                Some(self.value(program, side)? / self.value(program, Side::Cranelift)?)
            }
            Line::Mean { naive } => {
                let ratios = self.programs(naive).map(|program| self.ratio(Line::Program(program), side));
                geometric_mean(&ratios.collect::<Option<Vec<_>>>()?)
            }
        }
    }

    fn programs(&self, naive: bool) -> impl Iterator<Item = Program> {
        let values = self.values.iter().filter(|value| value.1 == Side::Cranelift);
        values.map(|value| value.0).filter(move |program| program.is_naive() == naive)
    }

    fn value(&self, program: Program, side: Side) -> Option<f64> {
        self.values.iter().find(|value| (value.0, value.1) == (program, side)).map(|value| value.2)
    }

    pub fn print(&self) {
        let is_time = matches!(self.quantity, Quantity::CompileTime | Quantity::RunTime);
        let show = if is_time { table::time } else { table::size };
        let cell = |line, side| {
            let ratio = table::ratio(self.ratio(line, side)?);
            Some(match (line, side) {
                (Line::Mean { .. }, Side::Cranelift) => String::new(),
                (Line::Mean { .. }, _) => format!("**{ratio}**"),
                (Line::Program(program), Side::Cranelift) => show(self.value(program, side)?),
                (Line::Program(program), _) => format!("{ratio} ({})", show(self.value(program, side)?)),
            })
        };
        let sides: Vec<_> = [Side::Cranelift].into_iter().chain(self.sides()).collect();
        let row = |line: Line| {
            [line.label()]
                .into_iter()
                .chain(sides.iter().map(|&side| cell(line, side).unwrap_or_default()))
                .collect()
        };
        let head = [String::new()].into_iter().chain(sides.iter().map(Side::to_string));
        table::print(&self.title(), head, &self.lines().into_iter().map(row).collect::<Vec<_>>());
    }

    /// The mean of one kind of program, and its worst member.
    fn summary(&self, naive: bool, side: Side) -> Option<String> {
        let mean = self.ratio(Line::Mean { naive }, side)?;
        let ratios = self.programs(naive).filter_map(|it| Some((it, self.ratio(Line::Program(it), side)?)));
        let (program, worst) = ratios.max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(match self.quantity {
            Quantity::CompileTime => {
                format!("**{:.1} times as fast** (worst: {program}, {:.1})", 1.0 / mean, 1.0 / worst)
            }
            _ => format!("**{}** (worst: {program}, {})", table::ratio(mean), table::ratio(worst)),
        })
    }
}

/// Prints every figure's means for Springtail's levels.
pub fn print_summary(figures: &[Figure], levels: &[Side]) {
    let mut rows = Vec::new();
    for (naive, suffix) in [(false, ""), (true, ", naive programs")] {
        for figure in figures {
            let cells: Option<Vec<_>> = levels.iter().map(|&level| figure.summary(naive, level)).collect();
            rows.extend(cells.map(|cells| [vec![figure.title() + suffix], cells].concat()));
        }
    }
    let head = [String::new()].into_iter().chain(levels.iter().map(Side::to_string));
    table::print("Against Cranelift, as geometric means", head, &rows);
}

pub fn geometric_mean(values: &[f64]) -> Option<f64> {
    let logarithms = values.iter().map(|value| value.ln());
    (!values.is_empty()).then(|| (logarithms.sum::<f64>() / values.len() as f64).exp())
}
