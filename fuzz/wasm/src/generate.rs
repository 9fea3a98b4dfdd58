//! The binary module that each generator makes of a seed.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use arbitrary::Unstructured;
use wasm_smith::{Config, InstructionKind, InstructionKinds, Module};

/// A generated module.
pub struct Wasm {
    pub bytes: Vec<u8>,
    /// The global that counts down at each call and loop, so that the module ends.
    pub fuel: Option<u32>,
}

/// How many calls and rounds of loops one call of an export may take.
pub const FUEL: u32 = 100;

/// It leaves out the instructions on tables and references, of which Springtail refuses most.
/// Half of the modules are made not to trap, so that they run further.
pub fn wasm_smith(seed: u64) -> Result<Wasm> {
    use InstructionKind::{Control, Memory, Numeric, Parametric, Variable};
    let mut random = fastrand::Rng::with_seed(seed);
    let config = Config {
        allowed_instructions: InstructionKinds::new(&[Control, Memory, Numeric, Parametric, Variable]),
        allow_start_export: random.u8(..8) == 0,
        canonicalize_nans: true,
        disallow_traps: random.bool(),
        export_everything: true,
        // With data segments and bulk memory together, it would use `memory.init`.
        bulk_memory_enabled: seed.is_multiple_of(2),
        max_data_segments: if seed.is_multiple_of(2) { 0 } else { 3 },
        max_element_segments: 2,
        max_funcs: 12,
        max_globals: 12,
        max_imports: 0,
        max_instructions: random.choice([50, 300, 1000]).unwrap_or_default(),
        max_memory32_bytes: 3 << 16,
        max_table_elements: 50,
        max_types: 10,
        memory_max_size_required: true,
        min_funcs: 2,
        min_memories: 1,
        min_types: 2,
        compact_imports_enabled: false,
        exceptions_enabled: false,
        extended_const_enabled: false,
        gc_enabled: false,
        memory64_enabled: false,
        relaxed_simd_enabled: false,
        simd_enabled: false,
        threads_enabled: false,
        wide_arithmetic_enabled: false,
        ..Config::default()
    };
    let mut choices = vec![0; 1 << 15];
    random.fill(&mut choices);
    let mut module = Module::new(config, &mut Unstructured::new(&choices))?;
    let fuel = Some(module.ensure_termination(FUEL)?);
    Ok(Wasm { bytes: module.to_bytes(), fuel })
}

/// It exports Csmith's `main`, which leaves its checksum in memory. Seeds take turns at clang's levels.
pub fn csmith(seed: u64) -> Result<Wasm> {
    // Csmith writes a file of its own where it runs.
    let folder = tempfile::tempdir()?;
    let run = |program: &str, arguments: &str| {
        let output = Command::new(program).args(arguments.split_whitespace()).current_dir(&folder).output();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    };
    let mut source = run("csmith", &format!("--seed {seed} --no-argc"))?;
    // The checksum is an argument of the last call.
    source
        .extend(b"volatile unsigned last;\nint printf(const char *format, ...) { __builtin_va_list list;\n");
    source
        .extend(b"__builtin_va_start(list, format); last = __builtin_va_arg(list, unsigned); return 0; }\n");
    fs::write(folder.path().join("program.c"), source)?;
    let options = "--target=wasm32-wasi -w -I/usr/include/csmith -Dmain=run -nostartfiles -Wl,--no-entry,--export=run,-s";
    run("clang", &format!("{options} -O{} program.c -o program.wasm", seed % 3))?;
    Ok(Wasm { bytes: fs::read(folder.path().join("program.wasm"))?, fuel: None })
}
