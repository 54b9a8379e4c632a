project:
  type: website
  render: ["index.md", "docs/*.md", "nbs/**/*.ipynb"]
  resources: [LICENSE, data/profiles/*.toml, data/measured/constraints.txt, mini/report.html]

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
      - nbs/index.ipynb
      - section: The experiments
        contents: nbs/experiments/*.ipynb
      - docs/findings.md
      - section: The method's code
        contents:
          - nbs/lib/split/bucbam.ipynb
          - nbs/lib/transfer/fusion.ipynb
          - nbs/lib/transfer/probe.ipynb
          - nbs/lib/results/intervals.ipynb
      - section: Use it
        contents:
          - docs/own-images.md
          - text: Your own images, in Python
            href: nbs/guides/own_images.ipynb
          - docs/mending.md
          - text: Mending a classifier, in Python
            href: nbs/guides/mend.ipynb
          - docs/own-methods.md
          - text: Your own methods, in Python
            href: nbs/guides/own_methods.ipynb
          - docs/comparing.md
          - nbs/guides/sweep.ipynb
          - nbs/guides/evaluate.ipynb
          - docs/gpu.md
          - nbs/guides/colab/tiny.ipynb
          - docs/full-scale.md
      - section: Reference
        contents:
          - docs/glossary.md
          - docs/api.md
          - docs/parameters.md
          - docs/profiles.md
          - docs/outputs.md
          - docs/paper-map.md
          - docs/benchmarks.md
          - docs/notebooks.md
      - section: The library
        contents: nbs/lib/**
      - text: The report on photographs
        href: mini/report.html
