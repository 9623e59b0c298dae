all:
  children:
    live:
      children:
        web:
          hosts:
            web-[1:2]:
              rack: r7
              ansible_become_password: hunter2
    db:
      vars:
        rack: r2
      hosts:
        db-1:
          ansible_host: 198.51.100.21
