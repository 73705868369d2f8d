//! Which streams have used which bytes of one buffer.
//!
//! A use is noted before its work is queued, so it names only its stream. It gets a fence when a
//! conflicting use of the same bytes comes along: Rust's borrows ensure that by then the earlier
//! borrow has ended and its work is queued. Views need no state of their own, as the bytes that they
//! cover say all there is to know.

use std::cmp::Reverse;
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

    fn is_done(&self) -> bool {
        self.timeline.has_passed(self.fence.unwrap_or(u64::MAX))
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
        users.extend([Access::Write, Access::Read].map(|access| User {
            timeline: home.clone(),
            access,
            fence: None,
        }));
        Self { segments: vec![Segment { start: 0, users }] }
    }

    /// Says, of a record just made, that this fence of the home stream covers all its uses.
    pub fn backdate(&mut self, fence: u64) {
        self.segments[0].users.iter_mut().for_each(|user| user.fence = Some(fence));
    }

    /// Makes every later use wait for these fences. The caller has the buffer to itself.
    pub fn add_fences(&mut self, fences: &Fences) {
        fences.iter().for_each(|fence| self.add_writer(&fence.timeline, Some(fence.number)));
    }

    /// Notes work that the pool did not order. The caller has the buffer to itself.
    pub fn add_foreign(&mut self, timeline: &Arc<Timeline>) {
        self.add_writer(timeline, None);
    }

    fn add_writer(&mut self, timeline: &Arc<Timeline>, fence: Option<u64>) {
        for Segment { users, .. } in &mut self.segments {
            // Readers so far have not waited for this, so they must not count as ordered after it.
            users.iter_mut().for_each(|user| user.access = Access::Write);
            users.retain(|user| !user.is_done());
            // Of each timeline's entries, the one that covers the most is kept.
            users.sort_by_key(|user| (user.timeline.id(), Reverse(user.fence.unwrap_or(u64::MAX))));
            users.dedup_by_key(|user| user.timeline.id());
            match users.iter_mut().find(|user| user.is(timeline, Access::Write)) {
                Some(user) => user.fence = user.fence.zip(fence).map(|(old, new)| old.max(new)),
                None => {
                    users.push(User { timeline: timeline.clone(), access: Access::Write, fence })
                }
            }
        }
    }

    /// What a use must wait for. The caller holds the borrow that this access needs.
    pub fn conflicts(
        &mut self,
        range: &Range<usize>,
        timeline: &Timeline,
        access: Access,
    ) -> Fences {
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
                users.retain(|user| !user.is_done());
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
        self.seal_where(range, |_| true)
    }

    /// Fences one timeline's uses of these bytes, all of which the caller knows to be queued.
    pub fn seal_own(&mut self, range: &Range<usize>, timeline: &Timeline) -> Fences {
        self.seal_where(range, |user| user.timeline.id() == timeline.id())
    }

    fn seal_where(&mut self, range: &Range<usize>, wanted: impl Fn(&User) -> bool) -> Fences {
        let mut fences = Fences::default();
        let covered = self.isolate(range);
        let users = self.segments[covered].iter_mut().flat_map(|segment| &mut segment.users);
        users.filter(|user| wanted(user)).for_each(|user| fences.add(user.seal()));
        fences
    }

    /// If a new user joins many others, a job that finds which are gone and done, so that the
    /// next `note` forgets them. It calls the driver, so it runs outside the lock.
    pub fn weeding(
        &self,
        range: &Range<usize>,
        reader: &Timeline,
    ) -> Option<impl FnOnce() + use<>> {
        let users = &self.segments[self.find(range.start)].users;
        let timelines = || users.iter().map(|user| user.timeline.clone()).collect::<Vec<_>>();
        let due = users.len() >= 64 && users.len().is_power_of_two();
        let crowd =
            (due && !users.iter().any(|user| user.timeline.id() == reader.id())).then(timelines)?;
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
