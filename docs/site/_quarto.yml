project:
  type: website
  render: ["index.md", "CONTRIBUTING.md", "docs/*.md", "nbs/**/*.ipynb"]
  resources: [LICENSE, CITATION.cff, data/profiles/*.toml, data/measured/*.*, mini/report.html]

format:
  html:
    theme: default
    grid:
      body-width: 950px
    css: site.css
    toc: true
    from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-citations-smart-implicit_figures
    html-math-method: mathml  # which browsers draw by themselves
    code-overflow: wrap
    lightbox: true
    filters: [enlarge.lua]

website:
  title: finet
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: Overview
        href: index.md
      - docs/install.md
      - section: Tutorials
        contents:
          - text: Reproduce the paper
            href: docs/tutorial-reproduce.md
          - text: Put your idea in its table
            href: docs/tutorial-own-idea.md
          - text: Change the method
            href: docs/tutorial-change-method.md
          - text: Find and mend a weak subgroup
            href: docs/tutorial-weak-subgroup.md
      - nbs/index.ipynb
      - section: The experiments
        contents: nbs/experiments/*.ipynb
      - docs/findings.md
      - section: The method's code
        contents:
          - nbs/lib/pipeline/pipeline.ipynb
          - nbs/lib/nets/training.ipynb
          - nbs/lib/split/bucbam.ipynb
          - nbs/lib/transfer/fusion.ipynb
          - nbs/lib/transfer/probe.ipynb
          - nbs/lib/results/intervals.ipynb
      - section: How to
        contents:
          - docs/own-images.md
          - text: Your own images, in Python
            href: nbs/guides/own_images.ipynb
          - docs/mending.md
          - text: Mending a classifier, in Python
            href: nbs/guides/mend.ipynb
          - docs/training.md
          - docs/own-methods.md
          - text: Your own methods, in Python
            href: nbs/guides/own_methods.ipynb
          - docs/comparing.md
          - nbs/guides/sweep.ipynb
          - nbs/guides/evaluate.ipynb
          - docs/gpu.md
          - nbs/guides/colab/tiny.ipynb
          - docs/full-scale.md
          - docs/upgrading.md
      - section: Reference
        contents:
          - docs/glossary.md
          - docs/api.md
          - nbs/guides/examples.ipynb
          - docs/parameters.md
          - docs/profiles.md
          - docs/split-reference.md
          - docs/inputs.md
          - docs/outputs.md
          - docs/paper-map.md
          - docs/benchmarks.md
      - CONTRIBUTING.md
      - section: The library
        contents: nbs/lib/**
      - text: The report on photographs
        href: mini/report.html
