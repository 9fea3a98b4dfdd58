//! The collector. After its result, each of these programs prints figures of its own, as lines of
//! `name: integer`. A name that ends in ` ns` is a time.

use anyhow::{Context, Result, ensure};
use springtail_benches::process::Outcome;
use springtail_benches::rounds::interleave;
use springtail_benches::table;

use crate::{Bench, TREES};

/// One way to run a program: its column's label, its argument and its result.
type Case<'a> = (&'a str, Option<u64>, u64);

impl Bench<'_> {
    pub fn heap(&self) -> Result<()> {
        let list = |label, cells: u64| (label, Some(cells), cells * (cells + 1) / 2);
        self.tabulate("Collecting trees", TREES.0, &[("", None, TREES.1)])?;
        let cases = [list(", a million cells", 1_000_000), list(", ten million", 10_000_000)];
        self.tabulate("Building a list by recursion", "list", &cases)?;
        let cases = [(", none idle", Some(0), 0), (", a million idle", Some(1_000_000), 1_000_000)];
        self.tabulate("Collecting beside idle processes", "idle", &cases)
    }

    /// Prints each figure's least value over the rounds, with a column for each level and case.
    fn tabulate(&self, title: &str, name: &str, cases: &[Case]) -> Result<()> {
        eprintln!("Running {name}");
        let sides: Vec<_> =
            self.levels.iter().flat_map(|&level| cases.iter().map(move |case| (level, case))).collect();
        let outcomes = interleave(self.rounds, &sides, |&(level, &(_, argument, result))| {
            let argument = argument.map(|number| number.to_string());
            let options: Vec<_> = argument.iter().flat_map(|argument| ["--", argument]).collect();
            figures(&self.programs.run(level, name, &options, result)?).with_context(|| format!("in {name}"))
        })?;
        let mut rows = Vec::new();
        for (index, (figure, _)) in outcomes[0][0].iter().enumerate() {
            let least = outcomes.iter().filter_map(|rounds| rounds.iter().map(|round| round[index].1).min());
            rows.push(match figure.strip_suffix(" ns") {
                Some(label) => {
                    [label.into()].into_iter().chain(least.map(|it| table::time(it as f64 / 1e9))).collect()
                }
                None => [figure.clone()].into_iter().chain(least.map(|count| count.to_string())).collect(),
            });
        }
        let labels = sides.iter().map(|(level, case)| format!("{level}{}", case.0));
        table::print(title, [String::new()].into_iter().chain(labels), &rows);
        Ok(())
    }
}

fn figures(outcome: &Outcome) -> Result<Vec<(String, u64)>> {
    let figure = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    let lines = outcome.output.lines().skip(1);
    let figures: Vec<_> = lines
        .map(|line| figure(line).with_context(|| format!("`{line}` is not a figure")))
        .collect::<Result<_>>()?;
    ensure!(!figures.is_empty(), "it printed no figures");
    Ok(figures)
}
