//! Which of an attempt's spans are kept, and whose children they become.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt};

use super::batch::{Record, SpanId};
use super::kind::Kind;

/// Up to this many spans are all kept.
const FEW: usize = 150;
/// Among spans of no kind, a name that occurs more often than this is noise.
const MOST_OF_ONE_NAME: usize = 80;
const MOST_KEPT: usize = 1000;

const NO_SPAN: SpanId = [0; 8];

pub struct Candidate<'a> {
    pub record: &'a Record,
    pub data: &'a [u8],
    pub kind: Kind,
}

/// The positions of the spans to keep, in start order. Ties go to the span that arrived first.
pub fn choose(spans: &[Candidate]) -> Vec<usize> {
    let mut kept = worth_keeping(spans);
    if kept.len() > MOST_KEPT {
        let duration = |record: &Record| record.end.saturating_sub(record.start);
        let ranked = |&at: &usize| (Reverse(duration(spans[at].record)), at);
        let mut longest: Vec<_> = kept.iter().map(ranked).collect();
        longest.select_nth_unstable(MOST_KEPT);
        kept = longest[..MOST_KEPT].iter().map(|&(_, at)| at).collect();
    }
    kept.sort_unstable_by_key(|&at| (spans[at].record.start, at));
    kept
}

fn worth_keeping(spans: &[Candidate]) -> Vec<usize> {
    let all = 0..spans.len();
    if spans.len() <= FEW {
        return all.collect();
    }
    let with_kind: Vec<_> = (all.clone())
        .filter(|&at| spans[at].kind != Kind::Other)
        .collect();
    if !with_kind.is_empty() {
        return with_kind;
    }
    let name = |at: usize| spans[at].record.name(spans[at].data);
    let mut by_name: HashMap<&[u8], Vec<usize>> = HashMap::new();
    for at in all.clone() {
        by_name.entry(name(at)).or_default().push(at);
    }
    by_name.retain(|_, named| named.len() <= MOST_OF_ONE_NAME);
    if by_name.is_empty() {
        return all.collect();
    }
    by_name.into_values().flatten().collect()
}

/// For each kept span, its nearest ancestor that was not dropped.
///
/// That may be a span that never arrived, such as the one in `traceparent`. Parent ids that form a
/// cycle are cut, so that the result is a forest.
pub fn parents(spans: &[Candidate], kept: &[usize]) -> Vec<SpanId> {
    let key = |at: usize| (&spans[at].record.trace, spans[at].record.id);
    let mut places = HashMap::with_capacity(kept.len());
    for (place, &at) in kept.iter().enumerate() {
        places.entry(key(at)).or_insert(place);
    }
    let mut dropped = HashMap::with_capacity(spans.len() - kept.len());
    for (at, span) in spans.iter().enumerate() {
        if !places.contains_key(&key(at)) {
            dropped.entry(key(at)).or_insert(span.record.parent);
        }
    }

    let (mut parents, mut links) = (Vec::new(), Vec::new());
    for &at in kept {
        let (trace, mut parent) = (&spans[at].record.trace, spans[at].record.parent);
        // A dropped span is cut loose as it is passed, which ends a cycle, and then points at the answer.
        let mut passed = Vec::new();
        while parent != NO_SPAN
            && let Some(next) = dropped.get_mut(&(trace, parent))
        {
            passed.push(parent);
            parent = std::mem::take(next);
        }
        dropped.extend(passed.into_iter().map(|id| ((trace, id), parent)));
        parents.push(parent);
        links.push(
            places
                .get(&(trace, parent))
                .filter(|_| parent != NO_SPAN)
                .copied(),
        );
    }
    for place in cycle_heads(&mut links) {
        parents[place] = NO_SPAN;
    }
    parents
}

/// The earliest member of each cycle.
fn cycle_heads(links: &mut [Option<usize>]) -> Vec<usize> {
    let mut heads = Vec::new();
    for place in 0..links.len() {
        let ancestors = std::iter::successors(links[place], |&ancestor| links[ancestor]);
        if ancestors
            .take(links.len())
            .any(|ancestor| ancestor == place)
        {
            links[place] = None;
            heads.push(place);
        }
    }
    heads
}
