//! Every other parser of what users bring. The first byte picks one.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use emberkv::api::{Clock, Configured, ImportSource};
use emberkv::ctr::clicklog::{Examples, LogReader};
use emberkv::frame::{Encoder, Frame, Input, Spec, read_schema};
use emberkv::lineage::Item;
use emberkv::matrix::Block;
use emberkv::{Ctr, Embedding, Import, Matrix, Options, Raw, Result, RowAccessor, Store};

type Parser = fn(&Path) -> Result<()>;

const SPEC: &str =
    r#"{"dummycode": ["town"], "bin": [{"name": "size", "method": "equi-width", "numbins": 2}]}"#;

/// Each parser, its file's name and a sound file.
const PARSERS: [(Parser, &str, &str); 12] = [
    (
        |path| rows(&ctr()?, path, "paddle"),
        "part-0",
        "7 1 0 2.5 3 1 0.5 0.25 1e-3 -2 0.1\n8 1 0 1 1 0 0 0\n",
    ),
    (|path| rows(&ctr()?, path, "downpour"), "part-0", "7 0 2.5 3 1 0.5 0.25 1 0.1 1e-3 -2\n"),
    (|path| rows(&ctr()?, path, "downpour-day"), "part-0", "7 0 2.5 3 1 0.5 0.25 1\n"),
    (
        |path| rows(&Embedding::default().with("dim", 2)?, path, "text"),
        "part-0",
        "7 0.5 0.25 1 0 0.1 2\n8 1 2\n",
    ),
    (clicks, "log.csv", "Clicks\nlabel,site,I1\n1,\"a,b\",3\n0,c,\n"),
    (lineage, "log", "(1) (L) 2·SCALAR·INT64·true\n(2) (C) CP°rand°3\n(3) (I) + (1) (2) [4]\n"),
    (|path| Spec::read(path)?.plan(&super::frame()).map(drop), "spec.json", SPEC),
    (metadata, "meta.csv", "town,size,share,open\nBern·1,-7·-2,,\nRom·2,-2·3,,\n"),
    (
        |path| read_schema(&Input::file(path, &Default::default())?).map(drop),
        "schema.csv",
        "STRING,INT32,FP64\n",
    ),
    (
        described,
        "a.csv.mtd",
        r#"{"data_type": "matrix", "format": "csv", "rows": 2, "cols": 2, "header": false, "sep": ","}"#,
    ),
    (
        options,
        "options.json",
        r#"{"embedx_dim": 4, "embed_sgd": {"rule": "adam"}, "ageing": "eager"}"#,
    ),
    (
        json_lines,
        "values.jsonl",
        "{\"key\":\"a\",\"value\":\"b\",\"continues\":true}\n{\"key\":\"a\",\"value_base64\":\"AA==\",\"written\":5}\n",
    ),
];

pub fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(PARSERS).map(|(at, (.., text))| [&[at], text.as_bytes()].concat()).collect()
}

pub fn run(data: &[u8]) {
    let [choice, bytes @ ..] = data else { return };
    let ((parse, name, sound), dir) =
        (PARSERS[usize::from(*choice) % PARSERS.len()], super::scratch());
    fs::write(dir.path().join(name), bytes).unwrap();
    if let Err(error) = parse(&dir.path().join(name)) {
        assert!(
            bytes != sound.as_bytes() && !matches!(error, emberkv::Error::Closed(_)),
            "{error}"
        );
    }
}

fn ctr() -> Result<Ctr> {
    Ctr::default().with("embedx_dim", 2)
}

fn rows(accessor: &impl RowAccessor, path: &Path, format: &str) -> Result<()> {
    let mut source = ImportSource::new(path, Clock::default().on(3)?);
    source.format = Some(format);
    let reader = accessor.reader(&source)?;
    for part in 0..reader.parts() {
        reader.read(part, &mut |_, row| {
            let mut decoded = Vec::new();
            assert!(accessor.widths().contains(&row.len()));
            accessor.decode(row, source.clock, &mut decoded);
            assert!(decoded.iter().all(|value| value.is_finite()));
            Ok(())
        })?;
    }
    reader.finish()
}

fn clicks(path: &Path) -> Result<()> {
    let mut reader = LogReader::new(fs::File::open(path).unwrap(), path, &Default::default())?;
    while reader.read(&mut Examples::default())? {}
    Ok(())
}

fn lineage(path: &Path) -> Result<()> {
    let item = Item::read_log(path)?;
    assert!(item.to_dot().ends_with("}\n"));
    assert_eq!(Item::parse_log(&item.to_log()).unwrap().digest(), item.digest());
    Ok(())
}

fn metadata(path: &Path) -> Result<()> {
    let mut how = emberkv::matrix::files::Reading::default();
    how.header = Some(true);
    Encoder::new(&Spec::parse(SPEC)?, &Frame::read(path, &how)?, &super::frame())?
        .metadata()
        .map(drop)
}

fn described(path: &Path) -> Result<()> {
    let data = path.with_extension("");
    fs::write(&data, "1,2\n3,4\n").unwrap();
    let _ = Frame::read(&data, &Default::default());
    Matrix::read(&data, &Default::default()).map(drop)
}

fn options(path: &Path) -> Result<()> {
    let fields: serde_json::Map<_, _> =
        serde_json::from_slice(&fs::read(path).unwrap()).map_err(emberkv::Error::bad_input)?;
    let options = Options::of(&fields);
    let _ = (Embedding::from_options(&options), Raw::from_options(&options));
    let chosen = Ctr::from_options(&options)?.options();
    assert_eq!(Ctr::from_options(&chosen).unwrap().options(), chosen);
    Ok(())
}

fn json_lines(path: &Path) -> Result<()> {
    static PLACE: LazyLock<tempfile::TempDir> = LazyLock::new(super::scratch);
    static STORE: LazyLock<Store> =
        LazyLock::new(|| Store::options().memory(8 << 20).threads(1).open(PLACE.path()).unwrap());
    let table = STORE.table("values", Raw).unwrap();
    let outcome = table.import_from(Import::new(path));
    assert_eq!(table.len().unwrap(), outcome.as_ref().map_or(0, |report| report.rows));
    STORE.drop_table("values").unwrap();
    outcome.map(drop)
}
