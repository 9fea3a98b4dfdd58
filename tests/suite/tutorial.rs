//! Follows `docs/tutorial.md` as a reader would. Its Rust is a doctest of the library.

use std::process::Command;

use springtail_testkit::tools::Toolchain;

use crate::program::{feed, springtail};

/// Each `sir` block adds to one file. Each `console` block has commands, and all that they print.
#[test]
fn each_command_prints_what_the_page_shows() {
    let Some(toolchain) = Toolchain::host() else { return };
    let (mut file, mut commands) = (String::new(), 0);
    let blocks = include_str!("../../docs/tutorial.md").split("```").skip(1).step_by(2);
    for (language, text) in blocks.map(|block| block.split_once('\n').unwrap()) {
        match language {
            "sir" => file += text,
            "console" => {
                toolchain.write("lists.sir", &file);
                for step in text.split("$ ").skip(1) {
                    let (line, expected) = step.split_once('\n').unwrap();
                    let Some(mut command) = command(&toolchain, line) else { return };
                    let ending = feed(command.current_dir(toolchain.path("")), "");
                    assert_eq!(ending.stdout + &ending.stderr, expected, "{line}");
                    assert_eq!(ending.status == Some(0), !expected.starts_with("error"), "{line}");
                    commands += 1;
                }
            }
            other => assert!(["text", "sh", "rust"].contains(&other), "a block is marked `{other}`"),
        }
    }
    assert!(commands > 10, "only {commands} commands were found");
}

fn command(toolchain: &Toolchain, line: &str) -> Option<Command> {
    let words: Vec<&str> = line.split(' ').collect();
    Some(match words[0] {
        "springtail" => springtail(&words[1..]),
        "cc" => {
            let (mut cc, runtime) = (toolchain.c(), toolchain.guest_runtime()?);
            let library = runtime.iter().find(|arg| arg.to_string_lossy().ends_with(".a")).unwrap();
            cc.args(words[1..].iter().map(|&word| {
                if word == "libspringtail_guest.a" { library.as_os_str() } else { word.as_ref() }
            }));
            cc
        }
        program => toolchain.command(program),
    })
}
