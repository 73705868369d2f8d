//! Fails each driver call in turn.
