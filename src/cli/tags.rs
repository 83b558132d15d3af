//! The commands that name a commit and go back to one.

use std::path::PathBuf;

use serde_json::json;

use super::Context;
use crate::Result;

/// Keep the store as it is now under a name, or list the tags
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv tag model.ember step-1000")]
pub(super) struct Tag {
    /// The store's directory
    store: PathBuf,
    /// The tag's name [default: list the tags]
    name: Option<String>,
    /// Delete the tag instead
    #[arg(long, requires = "name")]
    delete: bool,
}

impl Tag {
    pub fn run(self, context: &Context) -> Result<()> {
        let Some(name) = &self.name else {
            let tags = crate::Store::tags_of(&self.store)?;
            let text =
                || if tags.is_empty() { "There are no tags.".to_owned() } else { tags.join("\n") };
            return context.output.summary(&json!({"tags": tags}), text);
        };
        let store = context.open(&self.store)?;
        if self.delete { store.delete_tag(name) } else { store.tag(name) }?;
        store.close()?;
        let verb = if self.delete { "Deleted" } else { "Made" };
        context.output.summary(&json!({"tag": name, "deleted": self.delete}), || {
            format!("{verb} the tag `{name}`.")
        })
    }
}

/// Return the store to a tag; whatever came later is lost unless another tag holds it
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv restore model.ember step-1000")]
pub(super) struct Restore {
    /// The store's directory
    store: PathBuf,
    /// The tag's name
    name: String,
}

impl Restore {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.open(&self.store)?;
        store.restore(&self.name)?;
        store.close()?;
        context.output.summary(&json!({"restored": self.name}), || {
            format!("Restored the tag `{}`.", self.name)
        })
    }
}
