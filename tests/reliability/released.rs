//! The store and the shared cache in `tests/fixtures/format-1`, which every later release must open whole.

use std::path::Path;
use std::time::Duration;

use emberkv::frame::{Column, Field, Frame};
use emberkv::lineage::{Item, Lookup};
use emberkv::matrix::Cell;
use emberkv::{Cache, Ctr, Embedding, Matrix, Pass, Raw, Result, Typed, embedding};

use crate::model::options;
use crate::{copy, scratch};

fn matrix() -> Matrix {
    Matrix::sparse(3, 1 << 20, vec![Cell::new(2, 77, 1.5)]).unwrap()
}

fn frame() -> Frame {
    Frame::new([Field::new("city")], vec![Column::of_texts(["São Paulo and beyond", "", "Oslo"])])
        .unwrap()
}

fn item() -> Item {
    Item::instruction("tsmm", [Item::literal(7, "INT64")])
}

/// How the fixture was made. It is never made again.
pub fn make(dir: &Path) {
    let fill = || -> Result<()> {
        let store = options().open(dir.join("store"))?;
        let clicks = store.row_table("ctr", Ctr::default().with("embedx_dim", 2)?)?;
        clicks.push(&[42, 43], &[0.0, 30.0, 20.0, -0.6, 0.1, 0.1, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0])?;
        let vectors = store.row_table("embedding", Embedding::default().with("dim", 2)?)?;
        vectors.set_rows(&[7, 8], &[&[1.0, 2.0][..], &[3.0, 4.0]])?;
        store.tag("early")?;
        vectors.compact(
            Pass::new().save(embedding::Save::Changes, scratch().path().join("changes")),
        )?;
        vectors.delete(&[8])?;
        let bytes = store.table("bytes", Raw)?;
        bytes.put("small", &[7; 900])?;
        bytes.put("large", &[7; 132_000])?;
        store
            .table("serde", Typed::<(u8, String)>::default())?
            .put("pair", &(1, "one".to_owned()))?;
        store.matrices("matrix")?.put("m", &matrix())?;
        store.frames("frame")?.put("f", &frame())?;
        for cache in [store.cache("cache")?, Cache::shared(dir.join("shared"))?] {
            let Lookup::<Matrix>::Miss(claim) = cache.claim((&item()).into(), &|| Ok(()))? else {
                unreachable!()
            };
            claim.fill(&matrix(), &item(), Duration::from_millis(50))?;
        }
        store.close()
    };
    fill().unwrap();
}

pub fn opens_whole(_: usize, _: u64) -> String {
    let dir = scratch();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"), dir.path());
    let read = || -> Result<()> {
        let path = dir.path().join("store");
        assert!(options().check(&path)?.damage.is_empty());
        let store = options().open(&path)?;
        let (mut pulled, clicks) = ([0.0; 10], store.row_table("ctr", Ctr::default())?);
        clicks.pull(&[42, 43], &mut pulled)?;
        assert_eq!(
            [pulled[0], pulled[1], pulled[5], pulled[6], clicks.len() as f32],
            [30.0, 20.0, 1.0, 0.0, 2.0]
        );
        let weights = |store: &emberkv::Store| {
            let rows = store.row_table("embedding", Embedding::default())?.get_rows(&[7, 8])?;
            Ok::<_, emberkv::Error>(Vec::from_iter(
                rows.into_iter().flatten().flat_map(|row| row[..2].to_vec()),
            ))
        };
        assert_eq!(
            (weights(&store)?, weights(&options().tag("early").open(&path)?)?),
            (vec![1.0, 2.0], vec![1.0, 2.0, 3.0, 4.0])
        );
        let values: Vec<_> = store.table("bytes", Raw)?.scan()?.collect::<Result<_>>()?;
        assert!(
            values
                == [
                    ("large".into(), vec![7; 132_000].into()),
                    ("small".into(), vec![7; 900].into())
                ]
        );
        assert_eq!(
            store.table("serde", Typed::default())?.get("pair")?,
            Some((1u8, "one".to_owned()))
        );
        assert_eq!(
            (store.matrices("matrix")?.get("m")?, store.frames("frame")?.get("f")?),
            (Some(matrix()), Some(frame()))
        );
        for cache in [store.cache("cache")?, Cache::shared(dir.path().join("shared"))?] {
            assert_eq!(cache.find((&item()).into())?.map(|hit| hit.value), Some(matrix()));
            assert_eq!(cache.lineage(item().digest())?, Some(item()));
        }
        Ok(())
    };
    read().unwrap();
    "format 1 opens".to_owned()
}
