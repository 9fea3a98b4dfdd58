//! The machines that code is made for.

use std::fmt;
use std::str::FromStr;

use springtail_codegen::{self as codegen, Compile};
use springtail_ir::{CType, DataModel, Layout, WordSize};
use springtail_objfile::Machine;
use target_lexicon::{
    Aarch64Architecture, Architecture, Environment, OperatingSystem, Triple, X86_32Architecture,
};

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

/// An operating system, with the C toolchain whose rules the code follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum System {
    /// Linux, with ELF objects.
    Linux,
    /// Windows, with COFF objects for MinGW.
    WindowsGnu,
    /// Windows, with COFF objects for Microsoft's toolchain.
    WindowsMsvc,
}

impl System {
    /// Whether it is Windows, with either toolchain.
    pub const fn is_windows(self) -> bool {
        self.for_compiler().is_windows()
    }

    /// The compiler's own enum, which its crates can match exhaustively.
    pub(crate) const fn for_compiler(self) -> codegen::System {
        match self {
            System::Linux => codegen::System::Linux,
            System::WindowsGnu => codegen::System::WindowsGnu,
            System::WindowsMsvc => codegen::System::WindowsMsvc,
        }
    }
}

const TRIPLES: [(Arch, System, &str); 8] = [
    (Arch::X86_64, System::Linux, "x86_64-unknown-linux-gnu"),
    (Arch::X86_32, System::Linux, "i686-unknown-linux-gnu"),
    (Arch::Arm64, System::Linux, "aarch64-unknown-linux-gnu"),
    (Arch::X86_64, System::WindowsGnu, "x86_64-pc-windows-gnu"),
    (Arch::X86_64, System::WindowsMsvc, "x86_64-pc-windows-msvc"),
    (Arch::X86_32, System::WindowsGnu, "i686-pc-windows-gnu"),
    (Arch::X86_32, System::WindowsMsvc, "i686-pc-windows-msvc"),
    (Arch::Arm64, System::WindowsMsvc, "aarch64-pc-windows-msvc"),
];

const HOST_SYSTEM: System = cfg_select! {
    target_os = "linux" => System::Linux,
    all(windows, any(target_env = "msvc", target_arch = "aarch64")) => System::WindowsMsvc,
    windows => System::WindowsGnu,
    _ => compile_error!("Springtail runs on Linux and Windows"),
};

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
    system: System,
    x86_features: [bool; 3],
}

impl Target {
    fn baseline(arch: Arch, system: System) -> Target {
        Target { arch, system, x86_features: [false; 3] }
    }

    /// The architecture and system of the running process, with no optional instructions: the target for
    /// an object that other machines must run too.
    pub fn host() -> Target {
        Target::baseline(Arch::HOST, HOST_SYSTEM)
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
        Target { x86_features, ..Target::host() }
    }

    /// Every target in this build, with no optional instructions.
    pub fn all() -> Vec<Target> {
        let built = TRIPLES.into_iter().filter(|(arch, ..)| arch.is_built());
        built.map(|(arch, system, _)| Target::baseline(arch, system)).collect()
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

    /// The operating system and its C toolchain.
    pub fn system(&self) -> System {
        self.system
    }

    /// The size of `word` and `ref`.
    pub fn word_size(&self) -> WordSize {
        self.machine().word_size()
    }

    /// What the layout of C's types depends on.
    #[doc(hidden)]
    pub fn data_model(&self) -> DataModel {
        let aligns_to_eight = (self.arch, self.system) != (Arch::X86_32, System::Linux);
        DataModel { word: self.word_size(), aligns_to_eight }
    }

    /// The size and alignment of a C type, and the offsets of its fields.
    ///
    /// ```
    /// use springtail::Target;
    /// use springtail::ir::CType;
    ///
    /// # #[cfg(feature = "all-targets")] {
    /// let pair = CType::structure([CType::I8, CType::F64])?;
    /// assert_eq!("i686-unknown-linux-gnu".parse::<Target>()?.layout(&pair).offsets, [0, 4]);
    /// assert_eq!("i686-pc-windows-gnu".parse::<Target>()?.layout(&pair).offsets, [0, 8]);
    /// # }
    /// # Ok::<(), springtail::Error>(())
    /// ```
    pub fn layout(&self, ty: &CType) -> Layout {
        ty.layout(self.data_model())
    }

    /// A compiler of single functions, for the command line, the tests and the benchmarks.
    #[doc(hidden)]
    pub fn compiler(&self, options: Options) -> Box<dyn Compile> {
        let (system, options) = (self.system.for_compiler(), options.for_compiler(self.system));
        match self.arch {
            #[cfg(any(feature = "all-targets", target_arch = "x86", target_arch = "x86_64"))]
            Arch::X86_64 | Arch::X86_32 => {
                let [bmi, lzcnt, avx] = self.x86_features;
                let features = springtail_emit_x86::Features { bmi, lzcnt, avx };
                springtail_emit_x86::compiler(self.word_size(), system, features, options)
            }
            #[cfg(any(feature = "all-targets", target_arch = "aarch64"))]
            Arch::Arm64 => springtail_emit_arm64::compiler(system, options),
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
        if self.arch != Arch::HOST || self.system.is_windows() != HOST_SYSTEM.is_windows() {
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

#[cfg(feature = "wasm")]
impl From<Target> for springtail_wasm::Options<'_> {
    fn from(target: Target) -> Self {
        use springtail_wasm::System::{Linux, Windows};
        Self::new(target.word_size(), if target.system().is_windows() { Windows } else { Linux })
    }
}

/// The triple.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = TRIPLES.iter().find(|entry| (entry.0, entry.1) == (self.arch, self.system));
        f.pad(entry.expect("every target is listed").2)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Target, Error> {
        let target = Triple::from_str(text).ok().and_then(|triple| {
            let arch = match triple.architecture {
                Architecture::X86_64 => Arch::X86_64,
                Architecture::X86_32(X86_32Architecture::I686) => Arch::X86_32,
                Architecture::Aarch64(Aarch64Architecture::Aarch64) => Arch::Arm64,
                _ => return None,
            };
            let system = match (triple.operating_system, triple.environment) {
                (OperatingSystem::Linux, Environment::Gnu | Environment::Unknown) => System::Linux,
                (OperatingSystem::Windows, Environment::Gnu) => System::WindowsGnu,
                (OperatingSystem::Windows, Environment::Msvc) => System::WindowsMsvc,
                _ => return None,
            };
            let is_listed = TRIPLES.iter().any(|entry| (entry.0, entry.1) == (arch, system));
            is_listed.then(|| Target::baseline(arch, system))
        });
        match target {
            Some(target) if target.arch.is_built() => Ok(target),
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
