//! The comments at the end of a program, which show it being run.
//!
//! | Line | Meaning |
//! | --- | --- |
//! | `; $ springtail run [--stress stack] [--threads N] FILE [-- ARG...]` | A case. Several in a row share what follows. |
//! | `; > TEXT`, `; ! TEXT` | A line of standard output, or of standard error. |
//! | `; status N` | The exit status, unless it is 0. |

use std::fs;
use std::process::Command;

use crate::program::{feed, project};

pub struct Program {
    /// From the project's folder.
    pub path: String,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub is_stressed: bool,
    pub threads: String,
    args: Vec<String>,
    stdout: String,
    stderr: String,
    status: i32,
}

impl Program {
    /// Every program with a transcript that the system can run.
    pub fn all(is_windows: bool) -> Vec<Program> {
        let mut programs = Vec::new();
        for folder in ["examples/guest", "tests/suite/guest_programs/fixtures"] {
            for entry in fs::read_dir(project(folder)).unwrap().map(Result::unwrap) {
                if entry.path().extension().is_some_and(|extension| extension == "sir") {
                    programs.push(Program::read(format!("{folder}/{}", entry.file_name().display())));
                }
            }
        }
        programs.retain(|program| !(is_windows && program.needs_signals()));
        assert!(programs.len() >= 9, "the programs are where they should be");
        programs
    }

    pub fn needs_signals(&self) -> bool {
        self.path.ends_with("/signals.sir")
    }

    fn read(path: String) -> Program {
        let (mut cases, mut first) = (Vec::<Case>::new(), 0);
        let text = fs::read_to_string(project(&path)).unwrap();
        for line in text.lines().skip_while(|line| !line.starts_with("; $ ")) {
            if let Some(words) = line.strip_prefix("; $ springtail run ") {
                if cases.last().is_some_and(|case| !case.stdout.is_empty()) {
                    first = cases.len();
                }
                cases.push(Case::new(words, &path));
                continue;
            }
            for case in &mut cases[first..] {
                match line.strip_prefix("; ").and_then(|line| line.split_once(' ')) {
                    Some((">", text)) => case.stdout += &format!("{text}\n"),
                    Some(("!", text)) => case.stderr += &format!("{text}\n"),
                    Some(("status", number)) => case.status = number.parse().unwrap(),
                    _ => assert_eq!(line, ";", "in {path}"),
                }
            }
        }
        let has =
            |is_stressed| cases.iter().any(|case| case.is_stressed == is_stressed && !case.stdout.is_empty());
        assert!(has(false) && has(true), "{path} must show its output with and without stress");
        Program { path, cases }
    }
}

impl Case {
    fn new(words: &str, path: &str) -> Case {
        let (stdout, stderr) = Default::default();
        let mut case =
            Case { is_stressed: false, threads: "1".into(), args: Vec::new(), stdout, stderr, status: 0 };
        let mut words = words.split(' ').map(String::from);
        while let Some(word) = words.next() {
            match &*word {
                "--stress" => case.is_stressed = words.next().unwrap() == "stack",
                "--threads" => case.threads = words.next().unwrap(),
                "--" => case.args.extend(&mut words),
                _ => assert_eq!(word, path),
            }
        }
        case
    }

    /// Gives the options in the way that the runtime takes them from C.
    pub fn set_environment(&self, command: &mut Command) {
        command.env("SPRINGTAIL_STRESS", if self.is_stressed { "stack" } else { "" });
        command.env("SPRINGTAIL_THREADS", &self.threads);
    }

    /// Adds the arguments to a command, and runs it.
    pub fn check(&self, command: &mut Command) {
        let ending = feed(command.args(&self.args), "");
        let found = (ending.status, &ending.stdout, &ending.stderr);
        assert_eq!(found, (Some(self.status), &self.stdout, &self.stderr), "{command:?}");
    }
}
