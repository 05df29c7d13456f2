# What `attach` puts into a process. It works only on x86-64.

# The agent's own objects and this folder's, in a library apart from the one that is preloaded.
shared_module(
  'attached_agent',
  'attachment.c',
  'patching.c',
  objects: agent.extract_all_objects(recursive: false),
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  c_args: '-fno-plt',
  link_args: ['-Wl,-z,defs', '-Wl,-z,nodelete', '-Wl,-z,now'],
  link_depends: libdl_stand_in,
  dependencies: libdl,
  install: true,
  install_dir: agent_folder,
)

# This is copied into the process without a loader, so it must refer to nothing outside itself.
shared_module(
  'attach_bootstrap',
  'bootstrap.c',
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  c_args: ['-ffreestanding', '-fno-stack-protector', '-fno-sanitize=all', '-fno-profile-arcs'],
  link_args: ['-nostdlib', '-Wl,-z,defs', '-Wl,--entry=bootstrap'],
  override_options: ['b_coverage=false', 'b_sanitize=none'],
  install: true,
  install_dir: agent_folder,
)
