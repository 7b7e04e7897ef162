repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        language: python
        additional_dependencies: [&ruff ruff==0.17.9]
        entry: ruff check --fix --force-exclude
        types_or: [python, pyi]
        require_serial: true
      - id: ruff-format
        name: ruff format
        language: python
        additional_dependencies: [*ruff]
        entry: ruff format --force-exclude
        types_or: [python, pyi, markdown]
        require_serial: true
      - id: clang-format
        name: clang-format
        language: python
        additional_dependencies: [clang-format==23.1.8]
        entry: clang-format -i
        files: ^kernels/.*\.cuh?$
