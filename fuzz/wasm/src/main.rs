//! Compares the `springtail` program with wasmi, on programs from generators that others wrote.
//!
//! What wasmi does with a module becomes a conformance script, which `springtail wast` runs at both levels and in
//! both modes. See `docs/fuzzing.md`.

mod generate;
mod observe;
mod script;

use std::process::{Command, ExitCode};
use std::time::Instant;
use std::{env, fs, slice};

use anyhow::{Context, Result, bail};

use script::Script;

const USAGE: &str = "usage: outside wasm-smith|csmith FIRST_SEED COUNT PATH_OF_SPRINGTAIL";
/// How many modules one process runs.
const BATCH: usize = 50;
const SECONDS_FOR_A_BATCH: &str = "300";

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [generator, first, count, springtail] = &arguments[..] else { bail!(USAGE) };
    let (first, count): (u64, usize) = (first.parse().context(USAGE)?, count.parse().context(USAGE)?);
    let generate = match &generator[..] {
        "wasm-smith" => generate::wasm_smith,
        "csmith" => generate::csmith,
        _ => bail!(USAGE),
    };

    let start = Instant::now();
    let (mut seeds, mut compared, mut failed, mut skipped, mut calls) = (first.., 0, 0, 0, 0);
    while compared < count {
        let mut batch = Vec::new();
        while batch.len() < BATCH.min(count - compared) {
            let seed = seeds.next().context("there are no more seeds")?;
            let script = generate(seed).and_then(|wasm| Script::record(seed, &wasm));
            match script.with_context(|| format!("with seed {seed}"))? {
                Some(script) => batch.push(script),
                None => skipped += 1,
            }
        }
        compared += batch.len();
        calls += batch.iter().map(Script::calls).sum::<usize>();
        let Some((report, text)) = failure(springtail, &batch)? else { continue };
        let failed_before = failed;
        for script in &batch {
            if let Some((report, text)) = failure(springtail, slice::from_ref(script))? {
                keep(&format!("{generator}-{}.wast", script.seed), &report, &text)?;
                failed += 1;
            }
        }
        if failed == failed_before {
            keep(&format!("{generator}-batch-{}.wast", batch[0].seed), &report, &text)?;
            failed += 1;
        }
    }
    println!(
        "{generator} from seed {first}: {compared} programs with {calls} calls, {failed} failed, {skipped} more \
         skipped, in {:.0} s",
        start.elapsed().as_secs_f64()
    );
    Ok(ExitCode::from(u8::from(failed > 0)))
}

fn keep(path: &str, report: &str, text: &str) -> Result<()> {
    eprintln!("{path} fails {report}");
    fs::write(path, text).with_context(|| format!("cannot write {path}"))
}

/// The first way in which `springtail` fails the scripts, and their text for it.
fn failure(springtail: &str, scripts: &[Script]) -> Result<Option<(String, String)>> {
    let file = tempfile::NamedTempFile::new()?;
    for (mode, catches_traps) in [("--wasm=guest", true), ("--wasm=native", false)] {
        let text: String = scripts.iter().map(|script| script.text(catches_traps)).collect();
        fs::write(&file, &text)?;
        for level in ["-O0", "-O2"] {
            let mut command = Command::new("timeout");
            command.args([SECONDS_FOR_A_BATCH, springtail, "wast", "--self-check", mode, level]);
            let output = command.arg(file.path()).output().context("cannot run `timeout`")?;
            let is_whole = output.stdout.ends_with(b" 0 failed, 0 skipped\n");
            if !(output.status.success() && is_whole) {
                let errors = String::from_utf8_lossy(&output.stderr);
                let first_lines: Vec<_> = errors.lines().take(2).collect();
                return Ok(Some((
                    format!("with {mode} {level}, {}: {}", output.status, first_lines.join(" ")),
                    text,
                )));
            }
        }
    }
    Ok(None)
}
