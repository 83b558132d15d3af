//! The page of `stats --html`. It has no script, and loads nothing.

use emberkv_api::Bin;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::output::{count, size};
use super::stats::{Summary, Table};
use crate::lineage::CacheStats;
use crate::{PastPass, TableStats};

const STYLE: &str = "
:root { color-scheme: light dark; --bar: #d9622b; --line: #8884 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 2px solid var(--bar) }
table { border-collapse: collapse; width: 100%; margin: 1rem 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; padding: .3rem 0 }
th, td { text-align: right; padding: .2rem .6rem; border-bottom: 1px solid var(--line) }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.bar { width: 28% } .bar div { background: var(--bar); height: .8rem }
.charts { display: flex; flex-wrap: wrap; gap: 0 2.5rem; align-items: start } .charts table { flex: 1 22rem }
.charts .bar { width: 50% }
.threshold td { border-bottom: 2px dashed var(--bar); font-style: italic }";

fn page(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(STYLE)) }
            h1 { (title) }
            (body)
        }
    };
    page.into_string()
}

fn bar(part: u64, most: u64) -> Markup {
    html! { td.bar { div style={ "width: " (100.0 * part as f32 / most.max(1) as f32) "%" } {} } }
}

fn head(names: &[&str]) -> Markup {
    html! { tr { @for name in names { th { (name) } } } }
}

fn rate(hits: u64, misses: u64) -> String {
    if hits + misses == 0 {
        "-".to_owned()
    } else {
        format!("{:.1}%", 100.0 * hits as f64 / (hits + misses) as f64)
    }
}

pub(super) fn of_store(title: &str, Summary { stats, tags, tables }: &Summary) -> String {
    let most = tables.iter().map(|table| table.stats.disk_bytes).max().unwrap_or(0);
    let body = html! {
        p {
            (size(stats.memory_used as u64)) " of " (size(stats.memory_budget as u64)) " of memory are in use. "
            "Memory and hits are those of the process that has the store open."
            @if !tags.is_empty() { br; "Tags: " (tags.join(", ")) }
        }
        table {
            (head(&["Table", "Accessor", "Rows", "In memory", "Memory", "Hit rate", "Disk", ""]))
            @for Table { stats, .. } in tables {
                tr {
                    td { (stats.name) } td { (stats.accessor) } td { (count(stats.rows)) } td { (count(stats.hot_rows)) }
                    td { (size(stats.hot_bytes)) } td { (stats.cache.as_ref().map_or_else(|| rate(stats.hits, stats.misses), rate_of)) }
                    td { (size(stats.disk_bytes)) } (bar(stats.disk_bytes, most))
                }
            }
        }
        table {
            (head(&["Directory", "Holds", "Free"]))
            @for disk in &stats.disks { tr { td { (disk.path) } td { (size(disk.disk_bytes)) } td { (size(disk.free_bytes)) } } }
        }
        @for table in tables { (section(table)) }
    };
    page(title, &body)
}

pub(super) fn of_cache(title: &str, summary: &str) -> String {
    page(title, &html! { p { (summary) } })
}

fn rate_of(cache: &CacheStats) -> String {
    rate(cache.memory_hits + cache.disk_hits, cache.misses)
}

fn section(Table { stats, survey }: &Table) -> Markup {
    let TableStats { name, policies, passes, cache, .. } = stats;
    let survey = survey.as_ref().filter(|_| stats.rows > 0);
    html! {
        @if survey.is_some() || cache.is_some() || !policies.is_empty() || !passes.is_empty() { h2 { (name) } }
        @if let Some(survey) = survey {
            @if let Some(&rows) = survey.counts.get("would_drop") { p { "A shrink today would drop " (count(rows)) " rows." } }
            .charts { @for (name, bins) in &survey.histograms { (histogram(name, bins)) } }
        }
        @if let Some(cache) = cache {
            p { "Hits have saved " (format!("{:.1}", cache.saved_seconds)) " s. The hit rate is " (rate_of(cache)) "." }
        }
        @if !policies.is_empty() { pre { (super::policy::describe(policies)) } }
        @if !passes.is_empty() {
            table {
                caption { "Past passes" }
                (head(&["Began, UTC", "Policy", "Steps", "Seconds", "Kept", "Dropped", "Saved", "Disk after"]))
                @for pass in passes.iter().rev() { (past_pass(pass)) }
            }
        }
    }
}

fn histogram(name: &str, bins: &[Bin]) -> Markup {
    let most = bins.iter().map(|bin| bin.rows).max().unwrap_or(0);
    html! {
        table {
            caption { "Rows by " (name.replace('_', " ")) }
            @for bin in bins {
                @if let Some(option) = &bin.threshold { tr.threshold { td colspan="3" { (option) } } }
                tr { td { "from " (bin.from) } td { (count(bin.rows)) } (bar(bin.rows, most)) }
            }
        }
    }
}

fn past_pass(PastPass { began, seconds, shrink, save, policy, report }: &PastPass) -> Markup {
    let began = jiff::Timestamp::from_millisecond(*began as i64).unwrap_or_default();
    let steps = Vec::from_iter(shrink.then_some("shrink").into_iter().chain(save.as_deref()));
    html! {
        tr {
            td { (began.strftime("%F %T")) } td { (policy.as_deref().unwrap_or("-")) }
            td { @if steps.is_empty() { "reclaim" } @else { (steps.join(", ")) } } td { (format!("{seconds:.1}")) }
            @for figure in [report.kept, report.dropped, report.saved] { td { (count(figure)) } }
            td { (size(report.bytes_after)) }
        }
    }
}
