//! The services that `guest` code imports from the runtime: their names and types.

use crate::Type::{I32, I64, Ref, Word};
use crate::{CallConv, Error, FuncId, Module, Signature, Type};

macro_rules! services {
    ($($service:ident $name:literal ($($param:ident),*) $(-> $result:ident)?;)*) => {
        /// A `c` function of the runtime's. `docs/guest.md` and `docs/heap.md` say what each does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Service {
            $(#[doc = concat!("`springtail_", $name, "`")] $service,)*
        }

        impl Service {
            /// Every service.
            pub const ALL: &[Service] = &[$(Service::$service),*];

            /// The name to import it by.
            pub fn name(self) -> &'static str {
                match self {
                    $(Service::$service => concat!("springtail_", $name),)*
                }
            }

            pub(crate) fn types(self) -> (&'static [Type], &'static [Type]) {
                match self {
                    $(Service::$service => (&[$($param),*], &[$($result)?]),)*
                }
            }
        }
    };
}

services! {
    Spawn "spawn" (Word, Word, Ref) -> Word;
    Myself "self" () -> Word;
    Local "local" () -> Ref;
    SetLocal "set_local" (Ref);
    Yield "yield" ();
    Park "park" ();
    ParkFor "park_for" (I64) -> I32;
    Wake "wake" (Word);
    Join "join" (Word) -> I32;
    Result "result" (Word) -> Word;
    ResultValue "result_value" (Word) -> Ref;
    Release "release" (Word);
    Kill "kill" (Word);
    Clone "clone" (Word) -> Word;
    Halt "halt" (Word);
    Throw "throw" (Word, Ref);
    Charge "charge" (Word);
    Slices "slices" (Word) -> Word;
    SetStackLimit "set_stack_limit" (Word);
    SetTraceDepth "set_trace_depth" (Word);
    TraceLength "trace_length" () -> Word;
    TraceFunction "trace_function" (Word) -> Word;
    TraceFile "trace_file" (Word) -> Word;
    TraceLine "trace_line" (Word) -> I32;
    TraceColumn "trace_column" (Word) -> I32;
    PrintTrace "print_trace" ();
    Call "call" (Word, Word, Ref, Word) -> I32;
    HeapRefill "heap_refill" (Word, Word);
    HeapAllocate "heap_allocate" (Word, Word) -> Ref;
    HeapRemember "heap_remember" (Ref, Word);
    HeapRememberRange "heap_remember_range" (Ref, Word, Word);
    HeapAllocateFixed "heap_allocate_fixed" (Word, Word) -> Ref;
    HeapWeak "heap_weak" (Word, Ref) -> Ref;
    HeapOwn "heap_own" (Word, Word) -> Ref;
    HeapAddFinalizer "heap_add_finalizer" (Ref, Word, Word);
    HeapAddCFinalizer "heap_add_c_finalizer" (Ref, Word, Word);
    HeapAddRoots "heap_add_roots" (Word, Word);
    HeapRemoveRoots "heap_remove_roots" (Word);
    HeapHandle "heap_handle" (Ref) -> Word;
    HeapHandleGet "heap_handle_get" (Word) -> Ref;
    HeapHandleSet "heap_handle_set" (Word, Ref);
    HeapHandleFree "heap_handle_free" (Word);
    HeapCollect "heap_collect" (I32);
    HeapSetLimit "heap_set_limit" (Word);
    HeapSetPointerTags "heap_set_pointer_tags" (Word);
    HeapStatistic "heap_statistic" (I32) -> I64;
    HeapPrintStatistics "heap_print_statistics" ();
}

impl Service {
    /// The service that has this name.
    pub fn named(name: &str) -> Option<Service> {
        let candidates = if name.starts_with("springtail_") { Service::ALL } else { &[] };
        candidates.iter().copied().find(|service| service.name() == name)
    }

    /// Whether it is the bundled collector's.
    #[cfg(feature = "interpreter")]
    pub fn is_of_heap(self) -> bool {
        self as usize >= Service::HeapRefill as usize
    }

    /// Its signature, with no marks.
    #[cfg(feature = "interpreter")]
    pub fn signature(self) -> Signature {
        Signature::new(CallConv::C, self.types().0, self.types().1)
    }

    /// Refuses a call that gives it other types than its own.
    pub(crate) fn check(self, params: impl Iterator<Item = Type>, results: &[Type]) -> Result<(), Error> {
        check_types(self.name(), self.types(), params, results)
    }

    /// Whether its purpose is to suspend, throw, halt, call back or collect, so that a call must be a safepoint.
    pub(crate) fn needs_safepoint(self) -> bool {
        use Service::*;
        matches!(self, Yield | Park | ParkFor | Join | Halt | Throw | Call)
            || matches!(
                self,
                HeapRefill | HeapAllocate | HeapAllocateFixed | HeapWeak | HeapOwn | HeapCollect
            )
    }
}

fn check_types(
    name: &str,
    own: (&[Type], &[Type]),
    params: impl Iterator<Item = Type>,
    results: &[Type],
) -> Result<(), Error> {
    if params.eq(own.0.iter().copied()) && results == own.1 {
        return Ok(());
    }
    let [params, results] =
        [own.0, own.1].map(|types| types.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(", "));
    Err(Error::new(format!("@{name} takes ({params}) and gives ({results})")))
}

/// Refuses a call with the wrong signature, if it is of one of the runtime's functions for hosts and collectors.
pub(crate) fn check_host_call(name: &str, callee: &Signature) -> Result<(), Error> {
    let own: (&[Type], &[Type]) = match name.strip_prefix("springtail_") {
        Some("run") => (&[Word, Word, Ref, Word, I32], &[I32]),
        Some("remote_open") => (&[], &[Word]),
        Some("remote_wake") => (&[Word, Word], &[I32]),
        Some("remote_close" | "invalidate") => (&[Word], &[]),
        Some("stop_world" | "start_world") => (&[], &[]),
        Some("visit_roots") => (&[I32, Word, Word], &[]),
        Some("visit_threads") => (&[Word, Word], &[]),
        _ => return Ok(()),
    };
    if callee.conv != CallConv::C {
        return Err(Error::new(format!("@{name} has the `c` convention")));
    }
    check_types(name, own, callee.params.iter().copied(), &callee.results)
}

/// Refuses a function that no process or callback can start in.
pub(crate) fn check_entry(module: &Module, id: FuncId) -> Result<(), Error> {
    let Signature { conv, params, results, .. } = module.function_signature(id);
    if *conv == CallConv::Guest && *params == [Word, Ref] && *results == [Word, Ref] {
        return Ok(());
    }
    let name = module.name(id);
    Err(Error::new(format!("@{name} cannot be started: it is no `guest(word, ref) -> word, ref`")))
}
