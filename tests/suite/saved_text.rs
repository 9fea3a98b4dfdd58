//! Each text format as editors and other systems save it, from a file and from standard input.

use std::fs;

use crate::program::{Ending, feed, springtail};

/// A command, an extension, a text with a place for a name, a good name and a bad one, and what the good one prints.
type Sample = (&'static [&'static str], &'static str, &'static str, [&'static str; 2], &'static str);

/// In each, the name is at line 3, column 22, after characters that take two bytes and no space or two spaces.
const SAMPLES: [Sample; 3] = [
    (
        &["run", "--invoke", "f"],
        "sir",
        "; \u{202b}مرحبا\u{202c} 世界\nfn c @f() -> i32 { %count: i32 = const 7\n  %\"世界e\u{301}\"    =   add NAME, 0\n  ret %\"世界e\u{301}\" }\n",
        ["%count", "%cuont"],
        "7\n",
    ),
    (
        &["run", "--invoke", "f"],
        "wat",
        ";; \u{202b}مرحبا\u{202c} 世界\n(module (global $count i32 (i32.const 7)) (func (export \"f\") (result i32)\n  (;世界e\u{301};)global.get NAME\n))\n",
        ["$count", "$cuont"],
        "7\n",
    ),
    (
        &["wast"],
        "wast",
        ";; \u{202b}مرحبا\u{202c} 世界\n(module (func (export \"世界e\u{301}\") (result i32) (i32.const 7))) (assert_return\n  (invoke \"世界e\u{301}\")   (NAME 7))\n",
        ["i32.const", "i32.cnost"],
        "assert_return: 1 passed, 0 failed, 0 skipped\n1 passed, 0 failed, 0 skipped\n",
    ),
];

fn from_input(command: &[&str], bytes: impl AsRef<[u8]>) -> Ending {
    feed(springtail(command).arg("-"), bytes)
}

#[test]
fn it_reads_the_same_and_errors_have_the_same_place() {
    let folder = tempfile::tempdir().unwrap();
    let savers: [fn(&str) -> String; 3] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| text.replace('\n', "\r"),
        |text| text.replace("\n  ", "\n\t\t").trim_end().into(),
    ];
    for (command, extension, text, [good, bad], printed) in SAMPLES {
        let path = folder.path().join(format!("naïve 世界.{extension}"));
        for save in savers {
            from_input(command, save(&text.replace("NAME", good))).gives(0, printed);
            fs::write(&path, save(&text.replace("NAME", bad))).unwrap();
            let ending = feed(springtail(command).arg(&path), "");
            ending.fails(1, &[&format!("naïve 世界.{extension}:3:22\n")]);
            // The two wide characters take a cell more each, and the accent none.
            let [.., line, caret] = ending.stderr.lines().collect::<Vec<_>>()[..] else {
                panic!("{ending:?}")
            };
            assert_eq!(
                caret.find('^'),
                Some(line[..line.find(bad).unwrap()].chars().count() + 1),
                "{ending:?}"
            );
        }
    }
}

#[test]
fn another_encoding_is_named() {
    for (command, _, text, ..) in [SAMPLES[0], SAMPLES[2]] {
        for text in [format!("\u{feff}{text}"), format!(";世{text}")] {
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
                from_input(command, bytes).fails(1, &["<stdin> is UTF-16 text; save it as UTF-8"]);
            }
        }
    }
    let wide: Vec<u8> = "\u{feff}; x".chars().flat_map(|it| u32::from(it).to_le_bytes()).collect();
    from_input(&["check"], wide).fails(1, &["is UTF-32 text"]);
    from_input(&["check"], b"; one\r; caf\xe9\r")
        .fails(1, &["the byte 0xe9 here is not UTF-8", "<stdin>:2:6"]);
    from_input(&["check"], b"\x7fELF\x02\x01\x01\0\xff").fails(1, &["neither text nor binary WebAssembly"]);
    from_input(&["wast"], b"\0asm\x01\0\0\0").fails(1, &["binary WebAssembly, not text"]);
}

#[test]
fn a_trap_shows_its_line_however_lines_end() {
    from_input(&["run"], "; one\rfn c @main() {\r  trap overflow\r}")
        .fails(70, &["<stdin>:3:3", "3 |   trap overflow\n"]);
}

#[test]
fn a_fault_far_along_a_line_has_its_column_and_its_surroundings() {
    let text = format!("data @d = \"{}\", ?{}", "é".repeat(70_000), ", \"\"".repeat(9999));
    let ending = from_input(&["check"], text);
    assert!(ending.fails(1, &["<stdin>:1:70015\n", "éé\", ?, \"\""]).stderr.len() < 600, "{ending:?}");
}

#[test]
fn webassembly_gets_an_error_for_each_function_and_suggestions() {
    let text = "(func (result i32) f32.const 1)\n(func)\n(func i32.add drop)";
    let ending = from_input(&["check"], text);
    assert_eq!(ending.fails(1, &["<stdin>:1:2", "<stdin>:3:7"]).stderr.matches("error:").count(), 2);
    from_input(&["check"], "(func $count call $cuont)").fails(1, &["did you mean `$count`?"]);
}

#[test]
#[cfg(unix)] // Elsewhere the file might take its whole size.
fn a_file_over_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(springtail::ir::text::MAX_SOURCE_BYTES as u64 + 1).unwrap();
    feed(springtail(&["check"]).arg(file.path()), "").fails(1, &["passes the limit of 1073741824 bytes"]);
}
