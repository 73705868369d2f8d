//! Allocation logs in RMM's CSV form.
