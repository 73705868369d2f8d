//! Borrowed parts of a buffer: ranges, splits, chunks and casts.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, DerefMut, Range, RangeBounds};

use bytemuck::Pod;

use super::slice::{Device, Region, Slice};
use crate::error::{Error, Result};

/// A shared borrow of part of a buffer. Its methods are those of [`Slice`].
///
/// It can't outlive the buffer:
///
/// ```compile_fail,E0505
/// # fn f(buffer: cuslab::Buffer<f32>) -> cuslab::Result<()> {
/// let view = buffer.slice(..4)?;
/// drop(buffer);
/// view.to_vec()?;
/// # Ok(()) }
/// ```
pub struct View<'a, T, M = Device> {
    region: Region,
    borrow: PhantomData<&'a Slice<T, M>>,
}

/// An exclusive borrow of part of a buffer. Its methods are those of [`Slice`].
///
/// Two that could overlap can't be alive together; [`Slice::split_at_mut`] gives disjoint ones.
///
/// ```compile_fail,E0499
/// # fn f(mut buffer: cuslab::Buffer<f32>) -> cuslab::Result<()> {
/// let mut first = buffer.slice_mut(..4)?;
/// let second = buffer.slice_mut(2..)?;
/// first.copy_from(&second)?;
/// # Ok(()) }
/// ```
///
/// Nor can what they point to be swapped:
///
/// ```compile_fail,E0277
/// # fn f(mut buffer: cuslab::Buffer<f32>, mut view: cuslab::ViewMut<'_, f32>) {
/// std::mem::swap(&mut *buffer, &mut *view);
/// # }
/// ```
pub struct ViewMut<'a, T, M = Device> {
    region: Region,
    borrow: PhantomData<&'a mut Slice<T, M>>,
}

impl<T, M> ViewMut<'_, T, M> {
    /// # Safety
    /// The region holds `T`s, and for the view's lifetime is borrowed and reached by nothing else.
    #[inline(always)]
    pub(super) unsafe fn new(region: Region) -> Self {
        Self { region, borrow: PhantomData }
    }
}

impl<T: Pod, M> Slice<T, M> {
    /// A view of a range of elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T, M>> {
        self.bounds(range).map(|range| self.view(range))
    }

    /// A mutable view of a range of elements.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T, M>> {
        let range = self.bounds(range)?;
        // SAFETY: `self` is borrowed exclusively for this one view.
        Ok(unsafe { self.view_mut(range) })
    }

    /// Views of the elements before `middle`, and of the rest.
    pub fn split_at(&self, middle: usize) -> Result<(View<'_, T, M>, View<'_, T, M>)> {
        Ok((self.slice(..middle)?, self.view(middle..self.len())))
    }

    /// Mutable views of the elements before `middle`, and of the rest. On different streams they
    /// wait for uses before the split, but not for each other.
    pub fn split_at_mut(
        &mut self,
        middle: usize,
    ) -> Result<(ViewMut<'_, T, M>, ViewMut<'_, T, M>)> {
        let front = self.bounds(..middle)?;
        self.allocation().fence_before_split(self.byte_range());
        // SAFETY: `self` is borrowed exclusively, and the ranges are disjoint.
        Ok(unsafe { (self.view_mut(front), self.view_mut(middle..self.len())) })
    }

    /// Views of `len` elements each, such as a ciphertext's limbs. The last may be shorter.
    pub fn chunks(
        &self,
        len: usize,
    ) -> Result<impl ExactSizeIterator<Item = View<'_, T, M>> + DoubleEndedIterator> {
        Ok(chunk_ranges(self.len(), len)?.map(|range| self.view(range)))
    }

    /// Mutable [`chunks`](Self::chunks). On different streams they wait for uses before the split,
    /// but not for each other.
    pub fn chunks_mut(
        &mut self,
        len: usize,
    ) -> Result<impl ExactSizeIterator<Item = ViewMut<'_, T, M>> + DoubleEndedIterator> {
        let (ranges, this) = (chunk_ranges(self.len(), len)?, &*self);
        this.allocation().fence_before_split(this.byte_range());
        // SAFETY: `self` is borrowed exclusively, and the iterator, which callers can't clone,
        // yields each of the disjoint ranges once.
        Ok(ranges.map(move |range| unsafe { this.view_mut(range) }))
    }

    /// The same bytes as another type, if their length and alignment allow.
    pub fn cast<U: Pod>(&self) -> Result<View<'_, U, M>> {
        // SAFETY: the view covers these same bytes, and borrows `self`.
        let region = unsafe { self.region.part(0, self.len_as::<U>()?) };
        Ok(View { region, borrow: PhantomData })
    }

    /// A mutable [`cast`](Self::cast).
    pub fn cast_mut<U: Pod>(&mut self) -> Result<ViewMut<'_, U, M>> {
        // SAFETY: the view covers these same bytes, and borrows `self` exclusively.
        Ok(unsafe { ViewMut::new(self.region.part(0, self.len_as::<U>()?)) })
    }

    /// How many `U`s these bytes are.
    pub(super) fn len_as<U>(&self) -> Result<usize> {
        let bytes = self.size_bytes();
        let whole = bytes.is_multiple_of(size_of::<U>());
        if bytes > 0 && !(whole && self.start().is_multiple_of(align_of::<U>() as u64)) {
            return Err(Error::InvalidCast { bytes, to: std::any::type_name::<U>() });
        }
        Ok(bytes.checked_div(size_of::<U>()).unwrap_or(0))
    }

    fn bounds(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(start) => start.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(self.len()),
        };
        match start.zip(end) {
            Some((start, end)) if start <= end && end <= self.len() => Ok(start..end),
            _ => Err(Error::OutOfRange {
                start: start.unwrap_or(usize::MAX),
                end: end.unwrap_or(usize::MAX),
                len: self.len(),
            }),
        }
    }

    fn view(&self, range: Range<usize>) -> View<'_, T, M> {
        assert!(range.start <= range.end && range.end <= self.len());
        // SAFETY: the range is in bounds, and the view borrows `self` and never writes.
        let region = unsafe { self.region.part(range.start * size_of::<T>(), range.len()) };
        View { region, borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else reaches these elements while the view lives.
    unsafe fn view_mut(&self, range: Range<usize>) -> ViewMut<'_, T, M> {
        // SAFETY: `view` checks the bounds, and the caller has the elements to itself.
        unsafe { ViewMut::new(self.view(range).region) }
    }
}

fn chunk_ranges(
    total: usize,
    len: usize,
) -> Result<impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator> {
    if len == 0 {
        return Err(Error::EmptyChunks);
    }
    Ok((0..total).step_by(len).map(move |start| start..start + len.min(total - start)))
}

impl<T, M> Clone for View<'_, T, M> {
    fn clone(&self) -> Self {
        // SAFETY: these are the same bytes, under the same shared borrow.
        Self { region: unsafe { self.region.part(0, self.len()) }, borrow: PhantomData }
    }
}

impl<T, M> Deref for View<'_, T, M> {
    type Target = Slice<T, M>;

    #[inline]
    fn deref(&self) -> &Slice<T, M> {
        Slice::of(&self.region)
    }
}

impl<T, M> Deref for ViewMut<'_, T, M> {
    type Target = Slice<T, M>;

    #[inline]
    fn deref(&self) -> &Slice<T, M> {
        Slice::of(&self.region)
    }
}

impl<T, M> DerefMut for ViewMut<'_, T, M> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Slice<T, M> {
        Slice::of_mut(&mut self.region)
    }
}

impl<T, M> fmt::Debug for View<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({:?})", &**self)
    }
}

impl<T, M> fmt::Debug for ViewMut<'_, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ViewMut({:?})", &**self)
    }
}
