//! Finding the functions and data of the running process by name.

use std::ffi::CString;
use std::sync::OnceLock;

/// The address of the symbol `name` in the program's dynamic symbols, its libraries or the maths library.
pub fn host_symbol(name: &str) -> Option<*const u8> {
    // A program that does no maths itself has not loaded that library. It stays loaded from then on.
    static MATHS: OnceLock<usize> = OnceLock::new();
    // SAFETY: the name is a C string, and loading the system's maths library runs nothing harmful.
    let load_maths = || unsafe { libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_LAZY) } as usize;

    let name = CString::new(name).ok()?;
    let find = |handle| {
        // SAFETY: the name is a C string, and the handle is the default one or one that is never closed.
        let address = unsafe { libc::dlsym(handle, name.as_ptr()) };
        (!address.is_null()).then_some(address.cast_const().cast())
    };
    find(libc::RTLD_DEFAULT).or_else(|| find(*MATHS.get_or_init(load_maths) as *mut libc::c_void))
}
