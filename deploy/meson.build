# Ships these files in the package, as collector/deploy.
install_subdir(
  meson.current_source_dir(),
  install_dir: python.get_install_dir() / 'collector',
  exclude_files: 'meson.build',
  install_tag: 'python-runtime',
)
