//! Records kept for more passes. A log may come through a pipe and be of any length, so all but the
//! newest wait in a temporary file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use bytemuck::Pod;

/// A log with fewer events never touches the disk.
const RECORDS_IN_MEMORY: usize = 1 << 20;
const RECORDS_PER_BATCH: usize = 1 << 13;
const TROUBLE: &str = "can't keep a long log in a temporary file (TMPDIR says where)";

/// Several threads may scan it at once.
pub struct Spool<T> {
    file: Option<Mutex<File>>,
    /// The records in `file`: a multiple of `RECORDS_PER_BATCH`.
    filed: u64,
    newest: Vec<T>,
}

impl<T: Pod> Spool<T> {
    pub fn new() -> Self {
        Self { file: None, filed: 0, newest: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.filed + self.newest.len() as u64
    }

    pub fn push(&mut self, record: T) -> Result<()> {
        if self.newest.len() == RECORDS_IN_MEMORY {
            self.file_newest().context(TROUBLE)?;
        }
        self.newest.push(record);
        Ok(())
    }

    fn file_newest(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Mutex::new(tempfile::tempfile()?)),
        };
        let file = file.get_mut().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::End(0))?;
        file.write_all(bytemuck::cast_slice(&self.newest))?;
        self.filed = self.len();
        self.newest.clear();
        Ok(())
    }

    /// Visits the records in order and in batches, until `visit` breaks off.
    pub fn scan(
        &self,
        mut visit: impl FnMut(&[T]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        if let Some(file) = &self.file {
            let mut batch = vec![T::zeroed(); RECORDS_PER_BATCH];
            for first in (0..self.filed).step_by(RECORDS_PER_BATCH) {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(first * size_of::<T>() as u64))
                    .and_then(|_| file.read_exact(bytemuck::cast_slice_mut(&mut batch)))
                    .context(TROUBLE)?;
                drop(file);
                if visit(&batch)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        for batch in self.newest.chunks(RECORDS_PER_BATCH) {
            if visit(batch)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_in_order_from_file_and_memory() {
        let total = 2 * RECORDS_IN_MEMORY as u32 + 5;
        let mut spool = Spool::new();
        (0..total).for_each(|number| spool.push(number).unwrap());
        assert_eq!((spool.len(), spool.newest.len()), (total.into(), 5));

        let mut seen = Vec::new();
        let keep = |batch: &[u32]| {
            seen.extend_from_slice(batch);
            Ok(ControlFlow::Continue(()))
        };
        assert!(spool.scan(keep).unwrap().is_continue());
        assert!(seen.into_iter().eq(0..total));
        assert!(spool.scan(|_| Ok(ControlFlow::Break(()))).unwrap().is_break());
    }
}
