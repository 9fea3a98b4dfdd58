//! Finding the functions and data of the running process by name.
//!
//! Windows has no one list of symbols, and several of its DLLs export their own `sprintf` or `qsort`. So
//! the order matters. Some of the C library is in no DLL at all, since its headers or the linker supply it.

use std::ffi::{CStr, CString};
use std::ptr;

use windows_sys::Win32::Foundation::{FreeLibrary, HMODULE};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    GetProcAddress, LOAD_LIBRARY_SEARCH_SYSTEM32, LoadLibraryExW,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::Threading::GetCurrentProcess;
use windows_sys::core::{PCWSTR, w};

/// The C library with all of C99's mathematics.
const UNIVERSAL_C_LIBRARY: PCWSTR = w!("ucrtbase.dll");
/// The C library that this program is linked with.
const C_LIBRARY: PCWSTR = if cfg!(all(target_env = "gnu", not(target_abi = "llvm"))) {
    w!("msvcrt.dll")
} else {
    UNIVERSAL_C_LIBRARY
};

/// The address of the symbol `name` among the exports of the program, of its C library, of its other DLLs in
/// the order that they were loaded, or of the Universal C Runtime.
pub fn host_symbol(name: &str) -> Option<*const u8> {
    let c_name = CString::new(name).ok()?;
    let in_module = |module: Option<Module>| module?.export(&c_name);
    in_module(Module::loaded(ptr::null()))
        .or_else(|| formatting_function(name))
        .or_else(|| in_module(Module::loaded(C_LIBRARY)))
        .or_else(|| loaded_modules().into_iter().find_map(|base| holding(base, || Module(base).export(&c_name))))
        .or_else(|| in_module(Module::of_system(UNIVERSAL_C_LIBRARY)))
        .or_else(|| float_function(name))
}

/// The program or a DLL.
#[derive(Clone, Copy)]
pub(super) struct Module(HMODULE);

impl Module {
    /// The DLL of this name if it is loaded, or for null the program. It stays loaded from then on.
    pub fn loaded(name: PCWSTR) -> Option<Module> {
        let mut handle = ptr::null_mut();
        // SAFETY: every name here is null or a constant wide string.
        (unsafe { GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, name, &mut handle) } != 0)
            .then_some(Module(handle))
    }

    /// Loads a DLL of the system's own, for good.
    fn of_system(name: PCWSTR) -> Option<Module> {
        // SAFETY: the name is a constant wide string, and loading the C library runs nothing harmful.
        let handle = unsafe { LoadLibraryExW(name, ptr::null_mut(), LOAD_LIBRARY_SEARCH_SYSTEM32) };
        (!handle.is_null()).then_some(Module(handle))
    }

    pub fn export(self, name: &CStr) -> Option<*const u8> {
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { GetProcAddress(self.0, name.as_ptr().cast()) }.map(|function| function as *const u8)
    }
}

/// Where the modules were loaded, a moment ago.
pub(super) fn loaded_modules() -> Vec<HMODULE> {
    let mut bases = Vec::new();
    loop {
        let (room, mut needed) = (size_of_val(&bases[..]) as u32, 0);
        // SAFETY: it writes no more than `room` bytes.
        unsafe { K32EnumProcessModules(GetCurrentProcess(), bases.as_mut_ptr(), room, &mut needed) };
        bases.resize(needed as usize / size_of::<HMODULE>(), ptr::null_mut());
        if needed <= room {
            return bases;
        }
    }
}

/// Looks in a module that another thread may be unloading, and so holds it meanwhile.
pub(super) fn holding<T>(base: HMODULE, look: impl FnOnce() -> Option<T>) -> Option<T> {
    let mut handle = ptr::null_mut();
    // SAFETY: with that flag the name is only compared with addresses. The reference that it takes is given back.
    unsafe {
        if GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, base.cast(), &mut handle) == 0 {
            return None;
        }
        let found = (handle == base).then(look).flatten();
        FreeLibrary(handle);
        found
    }
}

/// The `printf` and `scanf` families, as C99 has them. Microsoft's C library exports none, and the one that
/// MinGW uses has those of C89; each has a static library with the rest.
fn formatting_function(name: &str) -> Option<*const u8> {
    macro_rules! functions {
        ($($function:ident)*) => {
            match name {
                $(stringify!($function) => {
                    #[cfg_attr(target_env = "msvc", link(name = "legacy_stdio_definitions"))]
                    unsafe extern "C" {
                        #[cfg_attr(target_env = "gnu", link_name = concat!("__mingw_", stringify!($function)))]
                        fn $function();
                    }
                    Some($function as *const u8)
                })*
                _ => None,
            }
        };
    }
    functions!(
        printf fprintf sprintf snprintf vprintf vfprintf vsprintf vsnprintf
        scanf fscanf sscanf vscanf vfscanf vsscanf
    )
}

/// The `float` functions that Microsoft's headers write over the `double` ones: most on x86-32, and a few on
/// x86-64.
fn float_function(name: &str) -> Option<*const u8> {
    macro_rules! functions {
        ($($float:ident = $double:ident($($x:ident),* $(; $other:ident: $ty:ty)?),)*) => {
            match name {
                $(stringify!($float) => {
                    extern "C" fn narrow($($x: f32,)* $($other: $ty)?) -> f32 {
                        unsafe extern "C" {
                            fn $double($($x: f64,)* $($other: $ty)?) -> f64;
                        }
                        // SAFETY: the caller of the `float` function vouches for any pointer.
                        unsafe { $double($($x.into(),)* $($other)?) as f32 }
                    }
                    Some(narrow as *const u8)
                })*
                "modff" => Some(modff as *const u8),
                _ => None,
            }
        };
    }
    extern "C" fn modff(x: f32, whole: &mut f32) -> f32 {
        *whole = x.trunc();
        if x.is_infinite() { 0.0 } else { x - *whole }.copysign(x)
    }
    functions! {
        acosf = acos(x), asinf = asin(x), atanf = atan(x), atan2f = atan2(y, x),
        cosf = cos(x), sinf = sin(x), tanf = tan(x), coshf = cosh(x), sinhf = sinh(x), tanhf = tanh(x),
        expf = exp(x), logf = log(x), log10f = log10(x), powf = pow(x, y), sqrtf = sqrt(x), hypotf = _hypot(x, y),
        ceilf = ceil(x), floorf = floor(x), fabsf = fabs(x), fmodf = fmod(x, y),
        frexpf = frexp(x; exponent: *mut i32), ldexpf = ldexp(x; exponent: i32),
    }
}
