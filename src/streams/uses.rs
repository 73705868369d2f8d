//! Which streams have used which bytes of one buffer.
//!
//! A use is noted before its work is queued, so it names only its stream. It gets a fence when a
//! conflicting use of the same bytes comes along: Rust's borrows ensure that by then the earlier
//! borrow has ended and its work is queued. Views need no state of their own, as the bytes that they
//! cover say all there is to know.

use std::ops::Range;
use std::sync::Arc;

use super::fence::{Fence, Fences};
use super::timeline::Timeline;
use crate::driver::Access;

#[derive(Clone)]
struct User {
    timeline: Arc<Timeline>,
    /// A reader is ordered after all the writers of its segment.
    access: Access,
    /// `None` while the use's work may not be queued yet.
    fence: Option<u64>,
}

impl User {
    fn is(&self, timeline: &Timeline, access: Access) -> bool {
        self.timeline.id() == timeline.id() && self.access == access
    }

    fn seal(&mut self) -> Fence {
        let number = *self.fence.get_or_insert_with(|| self.timeline.now());
        Fence { timeline: self.timeline.clone(), number }
    }
}

impl PartialEq for User {
    fn eq(&self, other: &Self) -> bool {
        self.is(&other.timeline, other.access) && self.fence == other.fence
    }
}

/// The bytes from `start` to the next segment's start.
struct Segment {
    start: usize,
    users: Vec<User>,
}

/// Ranges are in bytes from the buffer's start. One that reaches its end has `usize::MAX` there.
pub(crate) struct Uses {
    /// In order, the first starting at 0.
    segments: Vec<Segment>,
}

impl Uses {
    pub const ALL: Range<usize> = 0..usize::MAX;

    /// For a buffer that only `home` has used, and may be using now.
    pub fn on(home: &Arc<Timeline>) -> Self {
        let mut users = Vec::with_capacity(3);
        users.extend([Access::Write, Access::Read].map(|access| User { timeline: home.clone(), access, fence: None }));
        Self { segments: vec![Segment { start: 0, users }] }
    }

    /// Notes work that was queued without the pool's ordering. Every later use waits for it.
    pub fn add_unordered(&mut self, fences: &Fences) {
        for segment in &mut self.segments {
            // Readers so far have not waited for this, so they must not count as ordered after it.
            segment.users.iter_mut().for_each(|user| user.access = Access::Write);
            segment.users.retain(|user| !user.timeline.has_passed(user.fence.unwrap_or(u64::MAX)));
            for Fence { timeline, number } in fences.iter().cloned() {
                match segment.users.iter_mut().find(|user| user.is(&timeline, Access::Write)) {
                    Some(user) => user.fence = user.fence.map(|earlier| earlier.max(number)),
                    None => segment.users.push(User { timeline, access: Access::Write, fence: Some(number) }),
                }
            }
        }
    }

    /// What a use must wait for. The caller holds the borrow that this access needs.
    pub fn conflicts(&mut self, range: &Range<usize>, timeline: &Timeline, access: Access) -> Fences {
        let mut fences = Fences::default();
        let covered = self.isolate(range);
        for Segment { users, .. } in &mut self.segments[covered] {
            if access == Access::Read && users.iter().any(|user| user.is(timeline, Access::Read)) {
                continue;
            }
            for user in users.iter_mut().filter(|user| user.timeline.id() != timeline.id()) {
                if access == Access::Write || user.access == Access::Write {
                    fences.add(user.seal());
                }
            }
        }
        fences
    }

    /// Notes a use, once the waits for its conflicts are queued.
    pub fn note(&mut self, range: &Range<usize>, timeline: &Arc<Timeline>, access: Access) {
        let covered = self.isolate(range);
        for Segment { users, .. } in &mut self.segments[covered.clone()] {
            if let Some(at) = users.iter().position(|user| user.is(timeline, access)) {
                users[at].fence = None;
            } else {
                users.retain(|user| !user.timeline.has_passed(user.fence.unwrap_or(u64::MAX)));
                users.push(User { timeline: timeline.clone(), access, fence: None });
            }
            if access == Access::Write {
                users.retain(|user| user.is(timeline, access));
            }
        }
        self.rejoin(covered);
    }

    /// Fences every use of these bytes, which the caller has borrowed exclusively.
    pub fn seal(&mut self, range: &Range<usize>) -> Fences {
        let mut fences = Fences::default();
        let covered = self.isolate(range);
        let users = self.segments[covered].iter_mut().flat_map(|segment| &mut segment.users);
        users.for_each(|user| fences.add(user.seal()));
        fences
    }

    /// If many streams have read these bytes, a job that finds which are gone and done, so that the
    /// next `note` forgets them. It calls the driver, so it runs outside the lock.
    pub fn weeding(&self, range: &Range<usize>) -> Option<impl FnOnce() + use<>> {
        let users = &self.segments[self.find(range.start)].users;
        let timelines = || users.iter().map(|user| user.timeline.clone()).collect::<Vec<_>>();
        let crowd = (users.len() >= 64 && users.len().is_power_of_two()).then(timelines)?;
        Some(move || crowd.iter().for_each(|timeline| timeline.poll_if_closed()))
    }

    fn find(&self, offset: usize) -> usize {
        self.segments.partition_point(|segment| segment.start <= offset) - 1
    }

    /// Cuts segments at both ends of a range, and returns those within it.
    fn isolate(&mut self, range: &Range<usize>) -> Range<usize> {
        let first = self.cut(range.start);
        first..if range.end == usize::MAX { self.segments.len() } else { self.cut(range.end) }
    }

    fn cut(&mut self, start: usize) -> usize {
        let at = self.find(start);
        if self.segments[at].start == start {
            return at;
        }
        let users = self.segments[at].users.clone();
        self.segments.insert(at + 1, Segment { start, users });
        at + 1
    }

    /// Joins equal segments in and around those just changed, so that cuts don't pile up.
    fn rejoin(&mut self, changed: Range<usize>) {
        let end = self.segments.len().min(changed.end + 1);
        let mut kept = changed.start.saturating_sub(1);
        for at in kept + 1..end {
            if self.segments[at].users != self.segments[kept].users {
                kept += 1;
                self.segments.swap(kept, at);
            }
        }
        self.segments.drain(kept + 1..end);
    }
}
