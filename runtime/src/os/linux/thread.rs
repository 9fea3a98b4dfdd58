//! The one word that each thread keeps for a JIT's thread-local data, and the end of a thread.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::LazyLock;
use std::{mem, ptr, slice};

use springtail_abi::ThreadWord;

use super::tables::each_loaded_object;

thread_local! {
    static DISTANCE: Cell<usize> = const { Cell::new(0) };
}

#[inline]
pub fn distance() -> usize {
    DISTANCE.get()
}

pub fn set_distance(distance: usize) {
    DISTANCE.set(distance);
}

/// The program's own variables have one offset in every thread. A shared library's may not, and to insist
/// on it would make `dlopen` fail for a library with many.
pub fn distance_word() -> Option<ThreadWord> {
    static WORD: LazyLock<Option<ThreadWord>> = LazyLock::new(|| {
        let (word, mut is_in_program) = (DISTANCE.with(Cell::as_ptr) as usize, false);
        each_loaded_object(|first| {
            // SAFETY: the loader describes an object that stays loaded during the callback.
            let (segments, name) =
                unsafe { (slice::from_raw_parts(first.dlpi_phdr, first.dlpi_phnum.into()), *first.dlpi_name) };
            let block = segments.iter().find(|segment| segment.p_type == libc::PT_TLS);
            let offset = word.wrapping_sub(first.dlpi_tls_data as usize);
            is_in_program = name == 0 && block.is_some_and(|block| offset < block.p_memsz as usize);
            false
        });
        let offset = i32::try_from(word.wrapping_sub(thread_pointer()) as isize).ok();
        offset.filter(|_| is_in_program).map(ThreadWord::Elf)
    });
    *WORD
}

fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: each of these only reads the thread pointer, where the psABI puts it.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => { asm!("mov {}, fs:[0]", out(reg) pointer) }
            target_arch = "x86" => { asm!("mov {}, gs:[0]", out(reg) pointer) }
            _ => { asm!("mrs {}, tpidr_el0", out(reg) pointer) }
        }
    };
    pointer
}

/// Has the running thread free its data as it ends.
///
/// The destructor of a key runs after those of Rust and C++, and not before `atexit` handlers. This one also
/// sits out its first round, so that those of other keys can still use the data.
pub fn call_at_exit() {
    /// If the process is out of keys, copies stay until their data are dropped.
    static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: `key` is valid to write.
        (unsafe { libc::pthread_key_create(&mut key, Some(destroy)) } == 0).then_some(key)
    });
    fn wait(rounds: usize) {
        // SAFETY: the key is never deleted.
        KEY.map(|key| unsafe { libc::pthread_setspecific(key, ptr::without_provenance(rounds)) });
    }
    extern "C" fn destroy(rounds: *mut c_void) {
        match rounds.addr() {
            1 => crate::thread_data::end_thread(),
            rounds => wait(rounds - 1),
        }
    }
    wait(2);
}

/// The running thread's copy of a loaded library's thread-local variable.
pub fn host_variable(name: &str) -> Option<usize> {
    let address = super::host_symbol(name)?;
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` takes any address. It knows those of all symbols but
    // the thread-local ones.
    (unsafe { libc::dladdr(address.cast(), &mut mem::zeroed()) } == 0).then_some(address as usize)
}

/// Does some work without changing the `errno` that generated code may be about to read.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the C library gives the address of this thread's `errno`.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = work();
    // SAFETY: the same.
    unsafe { *errno = saved };
    result
}
