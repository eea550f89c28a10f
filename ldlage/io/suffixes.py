"""The suffixes of tables, apart from their readers, which are slow to import."""

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON = (".json", ".jsonl")
TABLES = (".csv", ".tsv", ".txt", ".parquet", *WORKBOOKS, *JSON)
