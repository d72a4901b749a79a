files: [report.md, run.sh, results.json]
