//! The architectures and systems that tests build for, and how a program for each is started.

use std::env;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

/// An architecture that C is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// x86-32.
    I686,
    /// arm64.
    Aarch64,
}

impl Machine {
    /// Every architecture.
    pub const ALL: [Machine; 3] = [Machine::X86_64, Machine::I686, Machine::Aarch64];

    /// The one that this test binary was built for.
    pub const HOST: Machine = if cfg!(target_arch = "aarch64") {
        Machine::Aarch64
    } else if cfg!(target_arch = "x86") {
        Machine::I686
    } else {
        Machine::X86_64
    };

    /// The first part of its triple.
    pub fn name(self) -> &'static str {
        match self {
            Machine::X86_64 => "x86_64",
            Machine::I686 => "i686",
            Machine::Aarch64 => "aarch64",
        }
    }

    /// Its triple on Linux.
    pub fn triple(self) -> String {
        Platform::from(self).triple()
    }

    /// [`Platform::command`], for the system that this test binary runs on.
    pub fn command(self, program: impl AsRef<Path>) -> Command {
        Platform { machine: self, ..Platform::HOST }.command(program)
    }

    /// Whether `cc` builds for it. An emulated process cannot ask the kernel what the real machine is.
    pub(super) fn is_native(self) -> bool {
        static NATIVE: LazyLock<Option<Vec<u8>>> =
            LazyLock::new(|| Some(Command::new("cc").arg("-dumpmachine").output().ok()?.stdout));
        NATIVE.as_ref().map_or(self == Machine::HOST, |triple| triple.starts_with(self.name().as_bytes()))
    }
}

/// An operating system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    /// Linux with glibc.
    Linux,
    /// Windows with MinGW.
    Windows,
}

/// An architecture with a system. A [`Machine`] alone converts to Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Platform {
    /// The architecture.
    pub machine: Machine,
    /// The system.
    pub system: System,
}

impl From<Machine> for Platform {
    fn from(machine: Machine) -> Platform {
        Platform { machine, system: System::Linux }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.triple())
    }
}

impl Platform {
    /// 64-bit Windows.
    pub const WIN64: Platform = Platform { machine: Machine::X86_64, system: System::Windows };
    /// 32-bit Windows.
    pub const WIN32: Platform = Platform { machine: Machine::I686, system: System::Windows };
    /// The two kinds of Windows that Wine runs.
    pub const WINDOWS: [Platform; 2] = [Platform::WIN64, Platform::WIN32];

    /// The five whose programs can be run.
    pub const ALL: [Platform; 5] = [
        Platform { machine: Machine::X86_64, system: System::Linux },
        Platform { machine: Machine::I686, system: System::Linux },
        Platform { machine: Machine::Aarch64, system: System::Linux },
        Platform::WIN64,
        Platform::WIN32,
    ];

    /// The one that this test binary was built for.
    pub const HOST: Platform = Platform {
        machine: Machine::HOST,
        system: if cfg!(windows) { System::Windows } else { System::Linux },
    };

    /// Whether its system is Windows.
    pub fn is_windows(self) -> bool {
        self.system == System::Windows
    }

    /// Its triple, as Rust and Springtail spell it.
    pub fn triple(self) -> String {
        match self.system {
            System::Linux => format!("{}-unknown-linux-gnu", self.machine.name()),
            System::Windows => format!("{}-pc-windows-gnu", self.machine.name()),
        }
    }

    /// Its triple, as the names of Debian's cross compilers spell it.
    pub fn gnu_triple(self) -> String {
        match self.system {
            System::Linux => format!("{}-linux-gnu", self.machine.name()),
            System::Windows => format!("{}-w64-mingw32", self.machine.name()),
        }
    }

    /// A command that runs a program built for it: directly, through Wine or through qemu.
    pub fn command(self, program: impl AsRef<Path>) -> Command {
        let mut words = self.runner().into_iter().chain([program.as_ref().into()]);
        let mut command = Command::new(words.next().expect("the program is the last word"));
        command.args(words);
        command
    }

    /// The words before the program's name. On Linux, Cargo's runner for the triple comes first, if that is
    /// set in the environment.
    fn runner(self) -> Vec<OsString> {
        match self.system {
            System::Windows if cfg!(windows) => return Vec::new(),
            System::Windows => return vec![concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/wine").into()],
            System::Linux => {}
        }
        let variable = format!("CARGO_TARGET_{}_RUNNER", self.triple().to_uppercase().replace('-', "_"));
        let runner = env::var(variable).unwrap_or_else(|_| match self.machine {
            machine if machine.is_native() => String::new(),
            Machine::I686 if Machine::X86_64.is_native() => String::new(),
            Machine::I686 => "qemu-i386 -L /usr/i686-linux-gnu".into(),
            machine => format!("qemu-{0} -L /usr/{0}-linux-gnu", machine.name()),
        });
        runner.split_whitespace().map(OsString::from).collect()
    }
}
