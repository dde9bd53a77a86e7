//! Buffers that start on a cache line, and pointers that workers share.
#![allow(unsafe_code)]

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use super::{Element, spares};
use crate::{Error, Result};

const CACHE_LINE: usize = 64;

/// Values that start on a cache line, so that no vector straddles two.
#[derive(Debug)]
pub(crate) struct Buffer<T> {
    store: Vec<T>,
    start: usize,
    /// Takes the store when the buffer is dropped.
    release: fn(Vec<T>),
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        (self.release)(std::mem::take(&mut self.store));
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for Buffer<T> {
    fn from(store: Vec<T>) -> Self {
        Self { store, start: 0, release: drop }
    }
}

impl<T: Element> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        self.to_vec().into()
    }
}

impl<T: Element> Buffer<T> {
    /// An empty buffer with room for `len` values.
    pub(crate) fn with_room(len: usize) -> Result<Self> {
        let mut store: Vec<T> = Vec::new();
        store.try_reserve_exact(len.saturating_add(CACHE_LINE / size_of::<T>())).map_err(|_| {
            Error::Memory(format!("cannot allocate {len} more values; run fewer factors at a time"))
        })?;
        ask_for_huge_pages(&mut store);
        Ok(Self::aligned(store, drop))
    }

    /// As [`with_room`](Self::with_room), but kept for later runs, so it may hold up to `len` old
    /// values. Not for large runs, whose freed memory the allocator could not return from beneath it.
    pub(crate) fn recycled(len: usize) -> Result<Self> {
        let mut buffer = match spares::take(len.saturating_add(CACHE_LINE / size_of::<T>())) {
            Some(store) => Self::aligned(store, drop),
            None => Self::with_room(len)?,
        };
        // Kernels take their number of rows from a buffer's length.
        buffer.truncate(len);
        buffer.release = spares::keep;
        Ok(buffer)
    }

    fn aligned(mut store: Vec<T>, release: fn(Vec<T>)) -> Self {
        let start = store.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        store.resize(store.len().max(start), T::NAN);
        Self { store, start, release }
    }

    /// The first `len` values, after growing to hold them. What it held is kept.
    pub(crate) fn first(&mut self, len: usize) -> &mut [T] {
        if self.start + len > self.store.capacity() {
            let room = len.max(self.len() * 3 / 2) + CACHE_LINE / size_of::<T>();
            let mut larger = Self::aligned(Vec::with_capacity(room), drop);
            larger.store.extend_from_slice(self);
            *self = larger;
        }
        if len > self.len() {
            self.store.resize(self.start + len, T::zeroed());
        }
        &mut self[..len]
    }

    /// Appends on all threads, which then share the faults of fresh pages.
    #[cfg(feature = "gpu")]
    pub(crate) fn extend_in_parallel(&mut self, values: &[T]) {
        use rayon::prelude::*;
        const BYTES_A_TASK: usize = 1 << 19;
        let each = BYTES_A_TASK / size_of::<T>();
        let room = self.store.spare_capacity_mut()[..values.len()].par_chunks_mut(each);
        room.zip(values.par_chunks(each)).for_each(|(room, values)| {
            room.write_copy_of_slice(values);
        });
        // SAFETY: so many more values have just been written.
        unsafe { self.store.set_len(self.store.len() + values.len()) }
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.store.truncate(self.start + len);
    }

    /// All of the buffer's room, written or not.
    pub(crate) fn share(&mut self) -> Shared<'_, T> {
        Shared {
            pointer: self.store.as_mut_ptr().wrapping_add(self.start),
            len: self.store.capacity() - self.start,
            buffer: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The first `len` values must have been written, through [`share`](Self::share).
    pub(crate) unsafe fn set_len(&mut self, len: usize) {
        assert!(self.start + len <= self.store.capacity());
        // SAFETY: the values before `start` were written when aligning, and the rest by the caller.
        unsafe { self.store.set_len(self.start + len) }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.store[self.start..]
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.store[self.start..]
    }
}

/// Faulting in a result 4 KiB at a time takes longer than computing it.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages<T>(store: &mut Vec<T>) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = store.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let bytes = (store.capacity() * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if bytes > 0 {
        // SAFETY: the range lies within the allocation, and this advice changes no content.
        unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages<T>(_: &mut Vec<T>) {}

/// A buffer of which each worker uses its own strided part, which slices cannot express.
/// Bounds are checked; that the parts do not overlap is the caller's promise.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a, T> {
    pointer: *mut T,
    len: usize,
    buffer: PhantomData<&'a mut [T]>,
}

// SAFETY: every access is through the methods below, whose callers rule out races.
unsafe impl<T: Send + Sync> Sync for Shared<'_, T> {}

impl<'a, T: Element> Shared<'a, T> {
    #[inline(always)]
    pub(crate) fn address(self) -> *const T {
        self.pointer
    }

    #[inline(always)]
    fn at(self, start: usize, len: usize) -> *mut T {
        assert!(start <= self.len && len <= self.len - start);
        self.pointer.wrapping_add(start)
    }

    /// # Safety
    ///
    /// The range must have been written, and nothing may write to it while the slice lives.
    #[inline(always)]
    pub(crate) unsafe fn slice(self, start: usize, len: usize) -> &'a [T] {
        // SAFETY: in bounds by `at`; initialized and unchanging by the caller's promise.
        unsafe { std::slice::from_raw_parts(self.at(start, len), len) }
    }

    /// # Safety
    ///
    /// The range must have been written, and nothing else may use it while the slice lives.
    #[inline(always)]
    pub(crate) unsafe fn slice_mut(self, start: usize, len: usize) -> &'a mut [T] {
        // SAFETY: in bounds by `at`; initialized and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.at(start, len), len) }
    }

    /// # Safety
    ///
    /// Nothing else may be using the range.
    #[inline(always)]
    pub(crate) unsafe fn write(self, start: usize, values: &[T]) {
        // SAFETY: in bounds by `at`; exclusive, and so apart from `values`, by the caller's promise.
        unsafe {
            self.at(start, values.len()).copy_from_nonoverlapping(values.as_ptr(), values.len())
        }
    }

    /// As [`write`](Self::write), past the caches where the range is whole cache lines.
    ///
    /// # Safety
    ///
    /// As for `write`, and the thread must call [`finish_streaming`] before the range is used.
    #[inline(always)]
    pub(crate) unsafe fn stream(self, start: usize, values: &[T]) {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m128, _mm_stream_ps};
            let target = self.at(start, values.len()).cast::<__m128>();
            if (target.addr() | size_of_val(values)).is_multiple_of(size_of::<__m128>()) {
                let source = values.as_ptr().cast::<__m128>();
                for index in 0..size_of_val(values) / size_of::<__m128>() {
                    // SAFETY: in bounds and aligned as just checked, and exclusive by the promise.
                    unsafe {
                        _mm_stream_ps(target.add(index).cast(), source.add(index).read_unaligned())
                    }
                }
                return;
            }
        }
        // SAFETY: the caller's promise is that of `write`.
        unsafe { self.write(start, values) }
    }
}

/// Makes this thread's [`Shared::stream`] writes visible.
pub(crate) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Starts to fetch the value `index` places after `start`, which need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(index).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, index);
}
