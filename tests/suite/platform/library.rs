//! Shared libraries and DLLs, loaded into the test's own process.

use std::ffi::{CString, c_void};
use std::path::Path;

#[cfg(unix)]
use springtail_testkit::tools::{Toolchain, run};

/// A library that is loaded until it is dropped.
pub struct Library(*mut c_void);

impl Library {
    #[track_caller]
    #[cfg(unix)]
    pub fn open(path: &Path) -> Library {
        let name = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
        // SAFETY: the library is one that the test has built, and an error is a C string.
        unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW);
            assert!(!handle.is_null(), "{:?}", std::ffi::CStr::from_ptr(libc::dlerror()));
            Library(handle)
        }
    }

    #[track_caller]
    #[cfg(windows)]
    pub fn open(path: &Path) -> Library {
        use std::os::windows::ffi::OsStrExt;
        let name: Vec<u16> =
            std::path::absolute(path).unwrap().as_os_str().encode_wide().chain([0]).collect();
        // SAFETY: the library is one that a test has built.
        let handle = unsafe { windows_sys::Win32::System::LibraryLoader::LoadLibraryW(name.as_ptr()) };
        assert!(!handle.is_null(), "{}: {}", path.display(), std::io::Error::last_os_error());
        Library(handle)
    }

    /// Loads one of [`NAMES`]. On Windows it comes from the folder that `wine::dlls_for_the_windows_tests` fills.
    #[track_caller]
    pub fn named(name: &str) -> Option<Library> {
        assert!(NAMES.contains(&name));
        cfg_select! {
            unix => {
                let toolchain = Toolchain::host()?;
                Some(Library::open(&build(&toolchain, name)?))
            }
            windows => {
                use springtail_testkit::tools::{Machine, folder, skip};
                let Some(folder) = folder("SPRINGTAIL_DLLS") else {
                    skip("SPRINGTAIL_DLLS does not name the folder of DLLs that scripts/cross builds");
                    return None;
                };
                Some(Library::open(&folder.join(format!("{name}-{}.dll", Machine::HOST.name()))))
            }
        }
    }

    #[track_caller]
    pub fn address(&self, name: &str) -> *const u8 {
        let text = CString::new(name).unwrap();
        // SAFETY: the handle is open.
        let address: *const u8 = unsafe {
            cfg_select! {
                unix => libc::dlsym(self.0, text.as_ptr()).cast(),
                windows => windows_sys::Win32::System::LibraryLoader::GetProcAddress(self.0, text.as_ptr().cast())
                    .map_or(std::ptr::null(), |function| function as _),
            }
        };
        assert!(!address.is_null(), "the library has no {name}");
        address
    }

    /// # Safety
    ///
    /// `F` must be the type of a pointer to the symbol.
    #[track_caller]
    pub unsafe fn get<F>(&self, name: &str) -> F {
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.address(name)) }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and the tests keep nothing from a library that they drop.
        unsafe {
            cfg_select! {
                unix => libc::dlclose(self.0),
                windows => windows_sys::Win32::Foundation::FreeLibrary(self.0),
            }
        };
    }
}

/// The libraries that tests load on every system.
pub const NAMES: [&str; 4] = ["collector", "exceptions", "frames", "relay"];

/// Builds one of [`NAMES`].
#[cfg(unix)]
pub fn build(toolchain: &Toolchain, name: &str) -> Option<std::path::PathBuf> {
    use super::{collector, fixture, object, parse_file};
    let (mut compiler, input) = match name {
        "collector" => (toolchain.c(), collector::compile_collector(toolchain)),
        "exceptions" => (toolchain.cxx()?, fixture("exceptions.cpp")),
        _ => (toolchain.c(), object(toolchain, "library.o", &parse_file(&fixture(&format!("{name}.sir"))))),
    };
    let path = toolchain.path(&match toolchain.platform() {
        platform if platform.is_windows() => format!("{name}-{}.dll", platform.machine.name()),
        _ => format!("{name}.so"),
    });
    run(compiler.args(["-O2", "-shared", "-fPIC"]).arg(input).arg("-o").arg(&path));
    Some(path)
}
