//! The counts and histograms of a CTR table.

use emberkv_api::{Bin, Result, RowAccessor, Scan, Survey, Verdict};

use crate::Ctr;

pub(crate) fn survey(ctr: &Ctr, rows: &Scan<'_>) -> Result<Survey> {
    // A bin starts at each threshold, so that what lies on either side can be read off.
    let s = &ctr.settings;
    let mut scores = bins(
        &[0.0, 1.0, 3.0, 30.0, 100.0, 1e3, 1e4, 1e5],
        &[
            ("delete_threshold", s.delete_threshold),
            ("base_threshold", s.base_threshold),
            ("embedx_threshold", s.embedx_threshold),
        ],
    );
    let past = |days: f32| days.floor() + 1.0;
    let mut ages = bins(
        &[0.0, 1.0, 2.0, 4.0, 8.0],
        &[
            ("delta_keep_days", past(s.delta_keep_days)),
            ("delete_after_unseen_days", past(s.delete_after_unseen_days)),
        ],
    );
    let (mut short, mut extended, mut would_drop) = (0, 0, 0);
    let mut copy = Vec::new();
    rows.for_each(|row| {
        *(if row.len() > ctr.short { &mut extended } else { &mut short }) += 1;
        count(&mut scores, ctr.row_score(row, rows.clock));
        count(&mut ages, ctr.calendar.unseen_days(row, rows.clock));
        row[..ctr.short].clone_into(&mut copy);
        would_drop += u64::from(ctr.shrink(&mut copy, rows.clock) == Verdict::Drop);
    })?;
    let mut survey = Survey::default();
    survey.counts = [("short", short), ("extended", extended), ("would_drop", would_drop)].into();
    survey.histograms = [("score", scores), ("unseen_days", ages)].into();
    Ok(survey)
}

pub(crate) fn bins(usual: &[f32], thresholds: &[(&str, f32)]) -> Vec<Bin> {
    let mut starts: Vec<_> =
        usual.iter().copied().chain(thresholds.iter().map(|&(_, at)| at)).collect();
    starts.sort_by(f32::total_cmp);
    starts.dedup();
    let bin = |from| {
        let names =
            Vec::from_iter(thresholds.iter().filter(|&&(_, at)| at == from).map(|&(name, _)| name));
        Bin { from, rows: 0, threshold: (!names.is_empty()).then(|| names.join(", ")) }
    };
    starts.into_iter().map(bin).collect()
}

pub(crate) fn count(bins: &mut [Bin], value: f32) {
    bins[bins[1..].iter().filter(|bin| bin.from <= value).count()].rows += 1;
}
