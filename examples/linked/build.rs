//! Compiles `sum.sir` to an object, and has Cargo link it.

use std::error::Error;
use std::{env, fs};

use springtail::{OptLevel, Options, ir};

fn main() -> Result<(), Box<dyn Error>> {
    let text = fs::read_to_string("sum.sir")?;
    let module = ir::text::parse(&text, "sum.sir").unwrap_or_else(|faults| panic!("{faults}"));
    let mut options = Options::default();
    options.level = OptLevel::O2;
    let object = springtail::write_object(&module, &env::var("TARGET")?.parse()?, options)?;

    let folder = env::var("OUT_DIR")?;
    fs::write(format!("{folder}/sum.o"), object)?;
    println!("cargo::rustc-link-search=native={folder}");
    // It is no archive, so Cargo must hand it to the linker as it is.
    println!("cargo::rustc-link-lib=static:-bundle,+verbatim=sum.o");
    println!("cargo::rerun-if-changed=sum.sir");
    Ok(())
}
