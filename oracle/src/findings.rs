//! Shrinks the generated programs that fail, and keeps them as files.

use std::collections::HashSet;
use std::path::Path;
use std::{env, fs};

use springtail_ir::{Module, text};

use crate::{Failure, Family};

/// The most failures that one run shrinks.
const MOST_FAILURES: usize = 5;

/// The failures of one run.
#[derive(Debug)]
pub struct Findings<'a> {
    name: &'a str,
    family: Family,
    folder: &'a Path,
    last_lines: HashSet<String>,
    reports: Vec<String>,
}

impl<'a> Findings<'a> {
    /// Its files go in `folder`, and start with `name`.
    pub fn new(name: &'a str, family: Family, folder: &'a Path) -> Findings<'a> {
        Findings { name, family, folder, last_lines: HashSet::new(), reports: Vec::new() }
    }

    /// Keeps the smallest form of the program of `seed` in which `fault` finds the same kind of failure.
    pub fn add<W>(
        &mut self,
        seed: u64,
        mut failure: Failure,
        ways: &[W],
        fault: impl Fn(&Module, &[W]) -> Option<Failure>,
    ) {
        eprintln!("Seed {seed} fails: {}", failure.cause);
        // One panic or refusal often stops many programs, with the same last line.
        if !self.last_lines.insert(failure.cause.lines().last().unwrap_or_default().into()) {
            return;
        }
        let way = &ways[failure.way..=failure.way];
        let plan = self.family.draw(seed).minimise(|plan| {
            let found = fault(&plan.module(), way).filter(|found| found.kind() == failure.kind());
            found.map(|found| failure = found).is_some()
        });
        let comment: String = failure.cause.lines().map(|line| format!("; {line}\n")).collect();
        let source = format!("; From seed {seed}.\n{comment}\n{}", text::print(&plan.module()));

        let path = self.folder.join(format!(
            "{}-{}-{}-{seed}.sir",
            self.name,
            self.family.name(),
            env::consts::ARCH
        ));
        match fs::write(&path, &source) {
            Ok(()) => eprintln!("Seed {seed} shrinks to {}", path.display()),
            Err(error) => eprintln!("cannot write {}: {error}\n{source}", path.display()),
        }
        self.reports.push(source);
    }

    /// Whether the run has found enough.
    pub fn is_full(&self) -> bool {
        self.reports.len() >= MOST_FAILURES
    }

    /// The text of each shrunk program, with its seed and its failure in a comment.
    pub fn reports(&self) -> &[String] {
        &self.reports
    }
}
