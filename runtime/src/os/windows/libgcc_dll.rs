//! MinGW's second unwinder on x86-32.
//!
//! Rust links libgcc statically, and g++ as a DLL. Each copy has its own list of tables, so a C++ exception
//! can pass only through code that the DLL knows.

use std::collections::BTreeSet;
use std::mem;

use windows_sys::core::w;

use super::symbols::Module;

type Register = unsafe extern "C" fn(table: *const u8);
type FindFunction = unsafe extern "C" fn(return_address: *const u8) -> *const u8;

/// The tables of one JIT in the DLL, if that was loaded before the first. Dropping this withdraws them.
#[derive(Debug, Default)]
pub struct LibgccDll {
    /// `__register_frame` and `__deregister_frame`, once they have been looked for.
    functions: Option<Option<[Register; 2]>>,
    tables: BTreeSet<usize>,
}

impl LibgccDll {
    /// # Safety
    ///
    /// The table must be well formed, and stay in place until it is withdrawn.
    pub unsafe fn register(&mut self, table: *const u8) {
        if let Some([register, _]) = self.functions.get_or_insert_with(find_functions) {
            // SAFETY: the caller vouches for the table.
            unsafe { register(table) };
            self.tables.insert(table as usize);
        }
    }

    pub fn withdraw(&mut self, table: usize) {
        if let Some(Some([_, deregister])) = self.functions.filter(|_| self.tables.remove(&table)) {
            // SAFETY: it is registered, and still in place.
            unsafe { deregister(table as *const u8) };
        }
    }
}

fn find_functions() -> Option<[Register; 2]> {
    let dll = Module::loaded(w!("libgcc_s_dw2-1.dll"))?;
    // SAFETY: these are the types of libgcc's functions, and the first only looks an address up.
    unsafe {
        // A DLL that knows this very code is the copy that the program is linked with.
        let find = mem::transmute::<*const u8, FindFunction>(dll.export(c"_Unwind_FindEnclosingFunction")?);
        if !find((find_functions as *const u8).wrapping_add(1)).is_null() {
            return None;
        }
        let functions = [dll.export(c"__register_frame")?, dll.export(c"__deregister_frame")?];
        Some(functions.map(|address| mem::transmute::<*const u8, Register>(address)))
    }
}

impl Drop for LibgccDll {
    fn drop(&mut self) {
        while let Some(&table) = self.tables.last() {
            self.withdraw(table);
        }
    }
}
