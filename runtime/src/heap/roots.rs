//! The roots that are not in processes: ranges of global words, and handles.

use std::collections::BTreeMap;
use std::slice;

#[derive(Clone, Copy, Debug)]
struct Handle {
    value: Option<usize>,
    /// It is in the list of those that were set since the last collection.
    is_changed: bool,
}

/// A handle is its index plus one.
#[derive(Debug, Default)]
pub(super) struct HostRoots {
    /// How many words start at each address.
    globals: BTreeMap<usize, usize>,
    handles: Vec<Handle>,
    changed: Vec<usize>,
    free: Vec<usize>,
}

impl HostRoots {
    /// # Safety
    ///
    /// The words must hold `ref`s, and stay writable, until they are removed.
    pub unsafe fn add_globals(&mut self, start: *mut usize, words: usize) {
        self.globals.insert(start as usize, words);
    }

    /// Whether there were any.
    pub fn remove_globals(&mut self, start: *mut usize) -> bool {
        self.globals.remove(&(start as usize)).is_some()
    }

    pub fn add_handle(&mut self, value: usize) -> usize {
        let index = self.free.pop().unwrap_or_else(|| {
            self.handles.push(Handle { value: None, is_changed: false });
            self.handles.len() - 1
        });
        self.put(index, value);
        index + 1
    }

    /// `None` for a handle that is not in use, as in the two that follow.
    pub fn get(&self, handle: usize) -> Option<usize> {
        self.handles.get(handle.wrapping_sub(1))?.value
    }

    pub fn set(&mut self, handle: usize, value: usize) -> Option<()> {
        self.get(handle).map(|_| self.put(handle - 1, value))
    }

    pub fn take(&mut self, handle: usize) -> Option<usize> {
        let value = self.handles.get_mut(handle.wrapping_sub(1))?.value.take()?;
        self.free.push(handle - 1);
        Some(value)
    }

    fn put(&mut self, index: usize, value: usize) {
        let handle = &mut self.handles[index];
        if !handle.is_changed {
            self.changed.push(index);
        }
        *handle = Handle { value: Some(value), is_changed: true };
    }

    /// Visits every global, since a store to one has no barrier, and the handles: all, or those that changed.
    pub fn visit(&mut self, all: bool, mut visit: impl FnMut(&mut usize)) {
        for (&start, &words) in &self.globals {
            // SAFETY: whoever added them vouched for them.
            unsafe { slice::from_raw_parts_mut(start as *mut usize, words) }.iter_mut().for_each(&mut visit);
        }
        if all {
            self.handles.iter_mut().flat_map(|handle| &mut handle.value).for_each(visit);
        } else {
            self.changed.iter().for_each(|&index| self.handles[index].value.iter_mut().for_each(&mut visit));
        }
    }

    /// Notes that no handle holds a young object.
    pub fn settle(&mut self) {
        for index in self.changed.drain(..) {
            self.handles[index].is_changed = false;
        }
    }
}
