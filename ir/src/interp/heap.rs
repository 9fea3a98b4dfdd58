//! The bundled collector's services, for a heap that never collects.
//!
//! Objects have their real headers, in memory from [`Host::heap_memory`]. None grows old, so no barrier has
//! anything to remember; and none dies, so no weak reference clears and no finaliser runs.

use std::collections::{HashMap, HashSet};

use super::{Host, Interpreter, Service};
use crate::{Error, TrapCode};

/// The user words that hold the bounds of the buffer.
const NEXT: usize = 14;
const LIMIT: usize = 15;
const BUFFER_BYTES: u64 = 1 << 16;
/// The most that `refill` is asked for.
const FRESH: u64 = 4096;
/// The size in a header which says that the true one is in the word before.
const LARGE: u64 = 0xfff;
/// The part of a layout which says that no word is a `ref`.
const ALL_RAW: u64 = 0xff_0000;
/// How many counters there are.
const STATISTICS: u32 = 13;
/// What new room is full of, so that code which counts on zeros shows it.
const DIRT: u8 = 0xa5;

#[derive(Debug, Default)]
pub(super) struct Heap {
    handles: HashMap<u64, u64>,
    last_handle: u64,
    owned: HashSet<u64>,
}

impl Interpreter<'_> {
    /// Gives the result, or else the exception.
    pub(super) fn serve_heap(
        &mut self,
        host: &mut impl Host,
        service: Service,
        [first, second, ..]: [u64; 4],
    ) -> Result<Result<u64, TrapCode>, Error> {
        let (raw, word) = (first & !4 | ALL_RAW, self.word.bytes());
        if service == Service::HeapOwn
            && (self.scheduler.state(second).is_none() || !self.heap.owned.insert(second))
        {
            return Ok(Err(TrapCode::BadProcess));
        }
        let handles = &mut self.heap.handles;
        Ok(match service {
            Service::HeapRefill if first > FRESH => Err(TrapCode::BadCall),
            Service::HeapAddFinalizer | Service::HeapAddCFinalizer if second == 0 => Err(TrapCode::BadCall),
            Service::HeapAddRoots if first == 0 || !first.is_multiple_of(word.into()) => {
                Err(TrapCode::BadCall)
            }
            Service::HeapSetPointerTags if first > u8::MAX.into() => Err(TrapCode::BadCall),
            Service::HeapStatistic if first as u32 >= STATISTICS => Err(TrapCode::BadCall),
            Service::HeapRefill => {
                let Some(start) = host.heap_memory(BUFFER_BYTES) else {
                    return Ok(Err(TrapCode::OutOfMemory));
                };
                host.fill(start, DIRT, BUFFER_BYTES)?;
                (self.context[NEXT], self.context[LIMIT]) = (start, start + BUFFER_BYTES);
                Ok(0)
            }
            Service::HeapAllocate => self.allocate(host, first, second)?,
            Service::HeapAllocateFixed => self.allocate(host, raw, second)?,
            Service::HeapWeak | Service::HeapOwn => {
                let object = self.allocate(host, raw, word.into())?;
                object.map_or(Ok(()), |object| host.store((object & !7) + u64::from(word), word, second))?;
                object
            }
            Service::HeapHandle => {
                self.heap.last_handle += 1;
                handles.insert(self.heap.last_handle, first);
                Ok(self.heap.last_handle)
            }
            Service::HeapHandleGet => handles.get(&first).copied().ok_or(TrapCode::BadCall),
            Service::HeapHandleSet => {
                handles.get_mut(&first).map(|value| std::mem::replace(value, second)).ok_or(TrapCode::BadCall)
            }
            Service::HeapHandleFree => handles.remove(&first).ok_or(TrapCode::BadCall),
            Service::HeapPrintStatistics => {
                eprintln!("the interpreter never collects, and keeps no statistics");
                Ok(0)
            }
            _ => Ok(0),
        })
    }

    fn allocate(
        &self,
        host: &mut impl Host,
        layout: u64,
        payload: u64,
    ) -> Result<Result<u64, TrapCode>, Error> {
        let word = self.word.bytes();
        let size = payload.checked_add(8 + u64::from(word)).and_then(|size| size.checked_next_multiple_of(8));
        let Some(start) = size.and_then(|size| host.heap_memory(size)) else {
            return Ok(Err(TrapCode::OutOfMemory));
        };
        let (header, is_small) = (start + 8, payload + u64::from(word) <= FRESH);
        host.store(header - u64::from(word), word, payload)?;
        host.store(header, word, layout & 0xffff_0004 | if is_small { payload } else { LARGE } << 4 | 1)?;
        Ok(Ok(header + (layout >> 4 & 7)))
    }
}
