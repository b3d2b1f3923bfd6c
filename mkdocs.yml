site_name: wilks
site_description: Likelihood inference with intervals that cover
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  anchors: warn
nav:
  - A first fit: index.md
  - Tutorial: tutorial.md
  - Coming from other tools: coming-from.md
  - How to:
      - lifetimes.md
      - extremes.md
      - counts.md
      - levels.md
      - regression.md
      - curves.md
      - wide-factors.md
      - paper.md
      - random-effects.md
      - mixtures.md
      - groups.md
      - large-data.md
      - own-family.md
      - vectors.md
      - intervals.md
      - checking.md
      - comparing.md
      - bayes.md
      - planning.md
      - plots.md
      - saving.md
  - Reference:
      - reference.md
      - families.md
      - command.md
      - files.md
      - diagnosis.md
      - limits.md
      - speed.md
  - Background:
      - methods.md
      - architecture.md
