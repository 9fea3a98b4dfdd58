//! What differs from system to system. Each gives these:
//!
//! | Item | Job |
//! | --- | --- |
//! | `Reservation`, `Mapping` | Addresses whose parts are committed one by one, each with a writable view. |
//! | `forks` | Tells when another process may have come to share those. |
//! | `flush`, `synchronise_cores`, `forget_translations` | Make new and changed instructions visible to every core. |
//! | `UnwindTables` | Tells the system's unwinder about a JIT's code. |
//! | `LinkedTables` | Finds the frame tables of the program and its libraries. |
//! | `host_symbol` | Finds their functions and data by name. |
//! | `thread` | The word through which a thread finds a JIT's thread-local data, and its errors. |

cfg_select! {
    all(target_os = "linux", target_env = "gnu") => {
        mod linux;
        pub use linux::*;
    }
    all(windows, any(target_arch = "x86", target_arch = "x86_64")) => {
        mod windows;
        pub use windows::*;
    }
    _ => {
        compile_error!("Springtail runs on Linux with the GNU C library, and on Windows for x86-64 and x86-32");
    }
}
