//! The machines that code is made for.

use std::fmt;
use std::str::FromStr;

use springtail_codegen::Compile;
use springtail_objfile::Machine;
use target_lexicon::{
    Aarch64Architecture, Architecture, Environment, OperatingSystem, Triple, X86_32Architecture,
};

use crate::ir::WordSize;
use crate::{Error, Options};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// x86-64, with SSE4.2 and POPCNT.
    X86_64,
    /// 32-bit x86, with SSE4.2 and POPCNT.
    X86_32,
    /// 64-bit Arm.
    Arm64,
}

impl Arch {
    const ALL: [Arch; 3] = [Arch::X86_64, Arch::X86_32, Arch::Arm64];

    const HOST: Arch = cfg_select! {
        target_arch = "x86_64" => Arch::X86_64,
        target_arch = "x86" => Arch::X86_32,
        target_arch = "aarch64" => Arch::Arm64,
        _ => compile_error!("Springtail runs on x86-64, x86-32 and arm64"),
    };

    fn is_x86(self) -> bool {
        matches!(self, Arch::X86_64 | Arch::X86_32)
    }

    /// Whether its emitter is in this build.
    fn is_built(self) -> bool {
        cfg!(feature = "all-targets") || self.is_x86() == Arch::HOST.is_x86()
    }
}

/// The instructions beyond the x86 baseline, in the order of [`Target::features`].
const X86_FEATURES: [&str; 3] = ["bmi", "lzcnt", "avx"];

/// An architecture, a system, and the optional instructions that code may use. It parses from a triple.
///
/// ```
/// use springtail::{Arch, Target};
///
/// # #[cfg(feature = "all-targets")] {
/// let target = "x86_64-unknown-linux-gnu".parse::<Target>()?.with_feature("bmi")?;
/// assert_eq!(target.arch(), Arch::X86_64);
/// # }
/// assert!("riscv64gc-unknown-linux-gnu".parse::<Target>().is_err());
/// # Ok::<(), springtail::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    arch: Arch,
    x86_features: [bool; 3],
}

impl Target {
    fn baseline(arch: Arch) -> Target {
        Target { arch, x86_features: [false; 3] }
    }

    /// The architecture and system of the running process, with no optional instructions: the target for
    /// an object that other machines must run too.
    pub fn host() -> Target {
        Target::baseline(Arch::HOST)
    }

    /// The host, with every optional instruction that its processor has. The JIT uses this.
    pub fn native() -> Target {
        let x86_features = cfg_select! {
            any(target_arch = "x86", target_arch = "x86_64") => [
                is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2"),
                is_x86_feature_detected!("lzcnt"),
                is_x86_feature_detected!("avx"),
            ],
            _ => [false; 3],
        };
        Target { arch: Arch::HOST, x86_features }
    }

    /// Every target in this build, with no optional instructions.
    pub fn all() -> Vec<Target> {
        Arch::ALL.into_iter().filter(|arch| arch.is_built()).map(Target::baseline).collect()
    }

    /// Allows optional instructions. On x86 they are `bmi` (BMI1 and BMI2), `lzcnt` and `avx`.
    pub fn with_feature(mut self, name: &str) -> Result<Target, Error> {
        let known: &[&str] = if self.arch.is_x86() { &X86_FEATURES } else { &[] };
        let Some(index) = known.iter().position(|&known| known == name) else {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(Error::Target(format!("{self} has no feature `{name}`; it has {known}")));
        };
        self.x86_features[index] = true;
        Ok(self)
    }

    /// The names of the optional instructions that are allowed.
    pub fn features(&self) -> impl Iterator<Item = &'static str> + use<> {
        X86_FEATURES.into_iter().zip(self.x86_features).filter_map(|(name, is_on)| is_on.then_some(name))
    }

    /// The instruction set.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The size of `word` and `ref`.
    pub fn word_size(&self) -> WordSize {
        self.machine().word_size()
    }

    /// A compiler of single functions, for tools that want machine code without linking it.
    pub fn compiler(&self, options: Options) -> Box<dyn Compile> {
        let options = options.for_compiler();
        match self.arch {
            #[cfg(any(feature = "all-targets", target_arch = "x86", target_arch = "x86_64"))]
            Arch::X86_64 | Arch::X86_32 => {
                let [bmi, lzcnt, avx] = self.x86_features;
                let features = springtail_emit_x86::Features { bmi, lzcnt, avx };
                springtail_emit_x86::compiler(self.word_size(), features, options)
            }
            #[cfg(any(feature = "all-targets", target_arch = "aarch64"))]
            Arch::Arm64 => springtail_emit_arm64::compiler(options),
            #[cfg(not(feature = "all-targets"))]
            _ => unreachable!("a target is made only if its emitter is built"),
        }
    }

    pub(crate) fn machine(&self) -> Machine {
        match self.arch {
            Arch::X86_64 => Machine::X86_64,
            Arch::X86_32 => Machine::X86_32,
            Arch::Arm64 => Machine::Arm64,
        }
    }

    /// Fails unless this process can run code for the target.
    pub(crate) fn check_runs_here(&self) -> Result<(), Error> {
        let lacking = |what: &str| Err(Error::Target(format!("this processor has no {what}")));
        if self.arch != Arch::HOST {
            return Err(Error::Target(format!(
                "code for {self} cannot run in a process for {}",
                Target::host()
            )));
        }
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        if !is_x86_feature_detected!("sse4.2") || !is_x86_feature_detected!("popcnt") {
            return lacking("SSE4.2 and POPCNT, which Springtail needs");
        }
        let native = Target::native();
        self.features().find(|&wanted| native.features().all(|name| name != wanted)).map_or(Ok(()), lacking)
    }
}

/// The triple.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.arch {
            Arch::X86_64 => "x86_64-unknown-linux-gnu",
            Arch::X86_32 => "i686-unknown-linux-gnu",
            Arch::Arm64 => "aarch64-unknown-linux-gnu",
        })
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Target, Error> {
        let arch = Triple::from_str(text).ok().and_then(|triple| {
            let arch = match triple.architecture {
                Architecture::X86_64 => Arch::X86_64,
                Architecture::X86_32(X86_32Architecture::I686) => Arch::X86_32,
                Architecture::Aarch64(Aarch64Architecture::Aarch64) => Arch::Arm64,
                _ => return None,
            };
            let is_gnu = matches!(triple.environment, Environment::Gnu | Environment::Unknown);
            (triple.operating_system == OperatingSystem::Linux && is_gnu).then_some(arch)
        });
        match arch {
            Some(arch) if arch.is_built() => Ok(Target::baseline(arch)),
            Some(_) => {
                Err(Error::Target(format!("the target `{text}` needs the Cargo feature `all-targets`")))
            }
            None => {
                let all = Target::all().iter().map(Target::to_string).collect::<Vec<_>>().join(", ");
                Err(Error::Target(format!("the target `{text}` is not supported; the targets are {all}")))
            }
        }
    }
}
